import * as z from 'zod'
import { instanceViewSchema, workloadViewSchema } from '../../model/views.ts'
import type { Change } from '../../requests/queries/snapshot.ts'
import { workloadFilter, workloadNamed } from '../fields.ts'
import { linesRoute, type RequestContext } from '../route.ts'

export type { Change }

function changeSchema<T>(object: z.ZodType<T>): z.ZodType<Change<T>> {
  return z.union([
    z.object({ type: z.enum(['added', 'changed', 'removed']), object }),
    z.object({ type: z.literal('synced'), omittedJobs: z.number().optional() }),
  ])
}

const query = workloadNamed.extend(workloadFilter.shape)

/** Reads the first page before the status is sent, so that a refusal is answered by name. */
async function start<T>(
  pages: AsyncGenerator<Change<T>[]>,
  { query: { workload }, signal, beginListing }: RequestContext<unknown, z.output<typeof query>>,
): Promise<AsyncIterable<Change<T>>> {
  const endListing = workload === undefined ? beginListing() : undefined
  const first = await pages.next()
  const stop = (): void => void pages.return(undefined)
  if (signal.aborted) stop()
  else signal.addEventListener('abort', stop)
  return (async function* () {
    for (let next = first; !next.done; next = await pages.next()) {
      if (next.value[0]?.type === 'synced') endListing?.()
      yield* next.value
    }
  })()
}

export const watchRoutes = [
  linesRoute({
    method: 'GET',
    path: '/v1/watch/workloads',
    summary: 'List workloads, and then each change to them',
    changes: false,
    access: 'view',
    query,
    line: changeSchema(workloadViewSchema),
    handle: (request) => start(request.requests.watches.workloads(request.query, request.signal), request),
  }),
  linesRoute({
    method: 'GET',
    path: '/v1/watch/instances',
    summary: 'List instances, and then each change to them',
    changes: false,
    access: 'view',
    query,
    line: changeSchema(instanceViewSchema),
    handle: (request) => start(request.requests.watches.instances(request.query, request.signal), request),
  }),
]
