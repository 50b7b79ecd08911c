import * as z from 'zod'
import { parseEntry } from '../../audit/entry.ts'
import { isWanted } from '../../audit/report-filter.ts'
import * as field from '../../model/fields.ts'
import { prunedSchema } from '../../model/retention.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { flag, whole } from '../fields.ts'
import { route, streamRoute } from '../route.ts'

const ndjson = 'application/x-ndjson'
const lineEnd = Buffer.from('\n')
const time = z.iso.datetime({ offset: true })

const logQuery = z.object({
  workload: field.name.optional(),
  /** Types, or their first words, with commas between. */
  type: z.string().max(1024).optional(),
  since: time.optional(),
  until: time.optional(),
  follow: flag.optional(),
})

function filterOf({ workload, type, since, until }: z.output<typeof logQuery>): (line: Uint8Array) => boolean {
  if ([workload, type, since, until].every((given) => given === undefined)) return () => true
  const types = type?.split(',')
  const period = { since: since ? Date.parse(since) : undefined, until: until ? Date.parse(until) : undefined }
  return (line) => {
    const entry = parseEntry(Buffer.from(line))
    return entry !== undefined && isWanted(entry, { workload, types, ...period })
  }
}

async function* joined(
  pages: AsyncIterable<Uint8Array[]>,
  keep: (line: Uint8Array) => boolean,
  slicer: TimeSlicer,
): AsyncGenerator<Uint8Array> {
  for await (const page of pages) {
    // Pages are read without waiting, and a long log must not hold up a heartbeat.
    const kept = await slicer.run(() => page.filter(keep))
    if (kept.length > 0) yield Buffer.concat(kept.flatMap((line) => [line, lineEnd]))
  }
}

// None is for viewers: an entry has the hash of a spec, against which a value of its `env` could be guessed.
export const auditRoutes = [
  streamRoute({
    method: 'GET',
    path: '/v1/audit/log',
    summary: "Stream this node's entries, each as the bytes that are hashed",
    changes: false,
    access: 'use',
    query: logQuery,
    type: ndjson,
    handle: ({ daemon, requests, query, signal }) =>
      joined(requests.audit.ownLog(query.follow ?? false, signal), filterOf(query), daemon.node.readSlicer),
  }),
  route({
    method: 'GET',
    path: '/v1/audit/logs',
    summary: "List the logs within reach, with the roster and the witnesses' checkpoints",
    changes: false,
    access: 'use',
    query: z.object({ own: flag.optional(), publish: flag.optional() }),
    answer: z.object({
      mesh: z.string(),
      roster: z.string(),
      witnessed: z.string(),
      logs: z.array(
        z.object({
          node: z.string(),
          folder: z.string(),
          source: z.string(),
          size: field.count,
          key: z.string(),
          checkpoint: z.string(),
          first: field.count.optional().describe('The index at which a pruned log starts'),
          start: z.string().optional().describe("The text of a pruned log's file `start`"),
        }),
      ),
    }),
    handle: ({ requests, query: { own = false, publish = false } }) => requests.audit.manifest({ own, publish }),
  }),
  streamRoute({
    method: 'GET',
    path: '/v1/audit/logs/:node',
    summary: "Stream a node's log up to a size, from the source that the list names",
    changes: false,
    access: 'use',
    params: z.object({ node: field.hex32 }),
    query: z.object({
      source: field.hex32,
      from: whole.optional().describe('The index to start at'),
      size: whole,
      workload: field.name.optional(),
    }),
    type: ndjson,
    handle: ({ daemon, requests, params: { node }, query: { source, from = 0, size, workload }, signal }) =>
      joined(
        requests.audit.read(source, { node, from, to: size, workload }, signal),
        filterOf({ workload }),
        daemon.node.readSlicer,
      ),
  }),
  route({
    method: 'GET',
    path: '/v1/audit/proofs/:index',
    summary: "Prove that an entry is in this node's log",
    changes: false,
    access: 'use',
    params: z.object({ index: whole }),
    answer: z.object({ proof: z.string() }),
    handle: async ({ requests, params }) => ({ proof: await requests.audit.prove(params.index) }),
  }),
  route({
    method: 'GET',
    path: '/v1/audit/consistency/:size',
    summary: "Prove that this node's log extends its checkpoint of an earlier size",
    changes: false,
    access: 'use',
    params: z.object({ size: whole }),
    answer: z.object({ checkpoint: z.string(), hashes: z.array(z.string()) }),
    handle: ({ requests, params }) => requests.audit.consistency(params.size),
  }),
  route({
    method: 'POST',
    path: '/v1/audit/prune',
    summary: "Remove the entries before a time from this node's log and mirrors",
    changes: true,
    access: 'node',
    body: z.strictObject({ before: time, unwitnessed: z.boolean().optional() }),
    answer: prunedSchema,
    handle: ({ daemon, user, body: { before, unwitnessed } }) =>
      daemon.node.mesh.pruner.prune({ beforeMs: Date.parse(before), unwitnessed, user }),
  }),
]
