import * as z from 'zod'
import * as field from '../../model/fields.ts'
import { generationViewSchema } from '../../model/generation-view.ts'
import { limits } from '../../model/limits.ts'
import { specSchema } from '../../model/spec-rules.ts'
import { type Applied, appliedSchema, explanationSchema, workloadViewSchema } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { flag, limit, named, whole, workloadFilter } from '../fields.ts'
import { listRoute, route } from '../route.ts'

const applyQuery = z.object({
  dryRun: flag.optional().describe('Store nothing, and answer with the plan'),
  ifGeneration: whole.optional().describe('Refuse unless it is at this generation; 0 means that it must not exist'),
  emptyVolumes: flag.optional().describe('Let it start with empty volumes, although another host may have their data'),
})

const ifUid = field.hex16.optional().describe('Refuse if the name has since been given to another workload')

const slots = z.array(field.slotName).min(1).max(limits.slotsPerChange).optional()

const changeSchema = z.discriminatedUnion('do', [
  z.strictObject({ do: z.literal('scale'), replicas: field.count.max(limits.replicas) }),
  z.strictObject({ do: z.literal('promote'), force: z.boolean().optional() }),
  z.strictObject({ do: z.literal('restart'), failed: z.boolean().optional(), slots }),
  z.strictObject({ do: z.literal('cancel'), slots }),
  z.strictObject({ do: z.literal('rollback'), to: field.count.min(1).optional() }),
  z.strictObject({ do: z.enum(['suspend', 'resume']) }),
])

export const workloadRoutes = [
  listRoute({
    method: 'GET',
    path: '/v1/workloads',
    summary: 'List workloads by name',
    changes: false,
    access: 'view',
    query: workloadFilter.extend({
      limit: limit.describe('End the list after this many'),
      after: field.name.optional().describe('Start after this name'),
    }),
    answer: z.array(workloadViewSchema),
    handle({ requests, query, beginListing }) {
      beginListing()
      return requests.listings.workloads(query)
    },
  }),
  listRoute({
    method: 'POST',
    path: '/v1/workloads',
    summary: 'Create or update several workloads: all of them, or none',
    changes: true,
    access: 'use',
    query: applyQuery.extend({
      recreate: flag.optional().describe('With dryRun: check a change of a fixed field as if the workload were gone'),
    }),
    body: z.array(specSchema).min(1).max(limits.batch),
    answer: z.array(appliedSchema),
    handle: async ({ requests, user, query, body }) => ({
      pages: [await requests.changes.apply(body, { ...query, user })],
    }),
  }),
  route({
    method: 'GET',
    path: '/v1/workloads/:name',
    summary: 'Read a workload',
    changes: false,
    access: 'view',
    params: named,
    query: z.object({ after: whole.optional().describe('If this is its resourceVersion, wait a while for a change') }),
    answer: workloadViewSchema,
    handle: ({ requests, params, query }) => requests.queries.workload(params.name, query.after),
  }),
  route({
    method: 'PUT',
    path: '/v1/workloads/:name',
    summary: 'Create or update a workload',
    changes: true,
    access: 'use',
    params: named,
    query: applyQuery.extend({
      ifUid,
      rerun: flag.optional().describe('If the job exists, also restart it, in the same generation'),
    }),
    body: specSchema,
    answer: appliedSchema,
    async handle({ requests, user, params, query, body }) {
      if (body.name !== params.name) {
        throw new BerthError('invalid', `the path names "${params.name}" and the body "${body.name}". Make them agree`)
      }
      const [applied] = await requests.changes.apply([body], { ...query, user })
      return applied as Applied
    },
  }),
  route({
    method: 'DELETE',
    path: '/v1/workloads/:name',
    summary: 'Delete a workload. It stays listed until its instances are known to be gone',
    changes: true,
    access: 'use',
    params: named,
    query: z.object({ force: flag.optional().describe('Free the name now, without waiting for silent hosts'), ifUid }),
    answer: appliedSchema.pick({ name: true, uid: true, storedOn: true, peers: true }),
    handle: ({ requests, user, params, query }) => requests.changes.delete(params.name, { ...query, user }),
  }),
  route({
    method: 'POST',
    path: '/v1/workloads/:name/changes',
    summary: 'Scale, restart, promote, roll back, suspend, resume or cancel a workload',
    changes: true,
    access: 'use',
    params: named,
    query: applyQuery.pick({ ifGeneration: true }).extend({ ifUid }),
    body: changeSchema,
    answer: appliedSchema,
    handle: ({ requests, user, params, query, body }) => requests.changes.change(params.name, body, { ...query, user }),
  }),
  route({
    method: 'GET',
    path: '/v1/workloads/:name/generations',
    summary: "List a workload's kept generations, each with what it changed",
    changes: false,
    access: 'use',
    params: named,
    answer: z.array(generationViewSchema),
    handle: ({ requests, params }) => requests.history(params.name),
  }),
  route({
    method: 'GET',
    path: '/v1/workloads/:name/explanation',
    summary: 'Say why each node was chosen or passed over',
    changes: false,
    access: 'view',
    params: named,
    answer: explanationSchema,
    handle: ({ requests, params }) => requests.queries.explain(params.name),
  }),
]
