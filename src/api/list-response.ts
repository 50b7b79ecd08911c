import { once } from 'node:events'
import type { ServerResponse } from 'node:http'
import type { Listing } from '../requests/queries/listings.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import { omittedJobsHeader } from './socket.ts'

/**
 * Sends a JSON array as its pages come, with one item a line so that a client can read it in the same way. The status
 * waits for the first page, so that most failures are answered by name. A later one can only break the connection.
 */
export async function sendList(
  outgoing: ServerResponse,
  { pages, omittedJobs }: Listing<unknown>,
  slicer: TimeSlicer,
  signal: AbortSignal,
): Promise<void> {
  let sent = 0
  const begin = (): void => {
    if (outgoing.headersSent) return
    const omitted = omittedJobs !== undefined && { [omittedJobsHeader]: omittedJobs }
    outgoing.writeHead(200, { 'content-type': 'application/json', ...omitted }).write('[')
  }
  for await (const page of pages) {
    const lines = await slicer.map(page, (item) => `${sent++ > 0 ? ',' : ''}\n${JSON.stringify(item)}`)
    if (signal.aborted) return
    begin()
    if (!outgoing.write(lines.join(''))) await once(outgoing, 'drain', { signal }).catch(() => undefined)
    if (signal.aborted) return
  }
  begin()
  outgoing.end(sent > 0 ? '\n]' : ']')
}
