import * as z from 'zod'
import { statusSchema } from '../model/conditions.ts'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { roles } from '../model/node.ts'
import {
  decisionViewSchema,
  explanationSchema,
  holdUpSchema,
  instanceViewSchema,
  nodeViewSchema,
} from '../model/views.ts'
import { versionSchema } from '../model/workload.ts'
import { method, nothing, page } from './methods.ts'

// What a peer or client asks of a peer on behalf of a user. Answers keep to the asker's scope.

const readers = ['peer', 'client'] as const

/** A `SlotState`, or `blocked` for an open slot that a forgotten node may have run. */
const reportedState = z.enum(['open', 'succeeded', 'failed', 'cancelled', 'skipped', 'blocked'])
export type ReportedState = z.infer<typeof reportedState>

const inspectionSchema = z.object({
  uid: field.hex16,
  /** What the answering peer is to the workload. */
  role: z.enum(['owner', 'stand-in', 'none']),
  status: statusSchema.optional(),
  /** Of a schedule: the answering peer's wall clock, by which it is due. */
  wall: field.wallMs.optional(),
  instances: z.array(instanceViewSchema),
  /** Of a job, if asked for: how each slot stands, in the order of the version with that hash. */
  slots: z.object({ version: field.hex32, states: z.array(reportedState).max(limits.replicas) }).optional(),
})
export type Inspection = z.infer<typeof inspectionSchema>

export const inspect = method({
  name: 'inspect',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: z.object({
    uids: page(field.hex16),
    instances: z.boolean(),
    /** With one uid. */
    slots: z.boolean().optional(),
    /** With one uid: if its `resourceVersion` is this, the answer waits a while for a change. */
    after: field.count.optional(),
  }),
  answer: z.object({ workloads: page(inspectionSchema) }),
})

/**
 * What an owner asks each second while `after` holds a workload. It is not bulk, since every bulk frame restarts the
 * time-outs of a link's calls, and one whose answer was lost would then stay open.
 */
export const pollStatuses = method({ ...inspect, name: 'statuses', priority: 'control', from: ['peer'] })

export const activeJobsPerCall = 4096

/** The jobs that run once and that the peer has not seen finish, in order of uid. */
export const listActiveJobs = method({
  name: 'active-jobs',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: z.object({ after: field.hex16.optional() }),
  answer: z.object({ uids: z.array(field.hex16).max(activeJobsPerCall), more: z.boolean() }),
})

const decisionList = z.object({ decisions: z.array(decisionViewSchema) })

export const listDecisions = method({
  name: 'decisions',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: z.object({
    workload: field.name.optional(),
    ids: z.array(field.hex12).optional(),
    unsettled: z.boolean(),
    /** Only the latest this many of those that were made before `beforeMs`. */
    limit: field.count.min(1).optional(),
    beforeMs: z.number().optional(),
  }),
  answer: decisionList.extend({ more: z.boolean().optional() }),
})

/** Answers at once with the unsettled decisions, which it has begun to ask about. */
export const settleNow = method({
  name: 'settle',
  priority: 'control',
  from: readers,
  durable: false,
  request: nothing,
  answer: decisionList,
})

export const explain = method({
  name: 'explain',
  priority: 'bulk',
  from: readers,
  durable: false,
  request: z.object({ version: versionSchema, signer: field.hex32 }),
  answer: explanationSchema,
})

export const listHoldUps = method({
  name: 'hold-ups',
  priority: 'control',
  from: readers,
  durable: false,
  request: z.object({ node: field.hex32 }),
  answer: z.object({ knowsDrain: z.boolean(), holdUps: z.array(holdUpSchema) }),
})

export const listNodes = method({
  name: 'nodes',
  priority: 'bulk',
  from: roles,
  durable: false,
  request: nothing,
  answer: z.object({ nodes: z.array(nodeViewSchema) }),
})
