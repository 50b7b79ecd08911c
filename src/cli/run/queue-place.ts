import type { BerthClient } from '../../api/client.ts'
import { BerthError } from '../../util/errors.ts'

/** A line on the job's place in the queue, if it has one. A daemon that cannot tell must not end a run. */
export async function placeLines(client: BerthClient, name: string, reason: string): Promise<string[]> {
  if (reason !== 'NotAvailable' && reason !== 'NotReady') return []
  try {
    const { jobs } = await client.call('GET /v1/queue', { query: { workload: name } })
    return jobs.flatMap(({ place }) => (place === null ? [] : `${name} is number ${place} in the queue`))
  } catch (error) {
    if (error instanceof BerthError) return []
    throw error
  }
}
