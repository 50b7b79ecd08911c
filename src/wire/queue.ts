import * as z from 'zod'
import { grantedSchema } from '../model/devices.ts'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { loadSchema } from '../model/node.ts'
import { queuedJobSchema } from '../model/queue.ts'
import { method, nothing } from './methods.ts'

const shortId = z.string().length(12)
const standing = z.object({ uid: field.hex16, priority: z.number().int(), use: field.count, time: field.wallMs })

/** Each peer has the workloads, so `uid` and `template` stand for what a job needs. Times count from the report. */
const queueReportSchema = z.object({
  /** `nodes` is an index into `nodeSets`. */
  lines: z
    .array(
      standing.extend({
        template: field.hex12,
        slots: field.count,
        nodes: field.count,
        reservations: z.array(z.object({ node: shortId, inMs: field.count.optional() })).max(limits.reservations),
        wantsMore: z.boolean().optional(),
      }),
    )
    .max(limits.queueLines),
  nodeSets: z.array(z.array(shortId).max(limits.queueNodes)).max(limits.queueLines),
  /** The sender's jobs on the nodes that the target's jobs wait for. `sent`: the node's load may not have them yet. */
  running: z
    .array(
      z.object({
        node: shortId,
        uid: field.hex16,
        template: field.hex12,
        count: field.count.max(limits.instancesPerHost),
        devices: grantedSchema.optional(),
        endsInMs: field.count.optional(),
        sent: z.boolean().optional(),
      }),
    )
    .max(limits.queueRunning),
  use: z.array(z.tuple([z.string().max(300), field.count.max(2 ** 40)])).max(limits.queueAccounts),
})
export type QueueReport = z.infer<typeof queueReportSchema>

/** A host tells only the owner at once that a job has started or ended, so the owner passes its load on. */
const passedLoadSchema = z.object({ node: field.hex32, run: z.string().max(64), load: loadSchema })
export type PassedLoad = z.infer<typeof passedLoadSchema>

/** Each report replaces the one before. `life` and `seq` put them in order. */
export const reportQueue = method({
  name: 'queue-report',
  priority: 'control',
  from: ['peer'],
  durable: false,
  request: queueReportSchema.extend({
    life: field.count,
    seq: field.count,
    loads: z.array(passedLoadSchema).max(limits.reservations),
  }),
  answer: nothing,
})

const listedJobSchema = queuedJobSchema.omit({ place: true, queuedAt: true, recentUseMs: true }).extend({
  ...standing.shape,
  hasPlace: z.boolean(),
})
export type ListedJob = z.infer<typeof listedJobSchema>

/** The first of the target's waiting jobs that the sender may see, how many of those there are, and how many have a place in all. */
export const listQueue = method({
  name: 'queue',
  priority: 'bulk',
  from: ['peer', 'client'],
  durable: false,
  request: z.object({ workload: field.name.optional(), limit: field.count.max(limits.queueListed) }),
  answer: z.object({ jobs: z.array(listedJobSchema).max(limits.queueListed), count: field.count, places: field.count }),
})

/** How many of the target's jobs come before each of these. */
export const countQueue = method({
  name: 'queue-places',
  priority: 'bulk',
  from: ['peer', 'client'],
  durable: false,
  request: z.object({ jobs: z.array(standing).max(limits.queueListed) }),
  answer: z.object({ before: z.array(field.count).max(limits.queueListed) }),
})
