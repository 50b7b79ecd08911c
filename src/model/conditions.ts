import * as z from 'zod'
import * as field from './fields.ts'

const conditionTypes = [
  'Ready',
  'Progressing',
  'Degraded',
  'Suspended',
  'RuntimeReady',
  'Complete',
  'Failed',
  'Finished',
] as const
export type ConditionType = (typeof conditionTypes)[number]

const conditionSchema = z.object({
  type: z.string(),
  status: z.enum(['True', 'False', 'Unknown']),
  reason: z.string(),
  message: z.string(),
  lastTransitionTime: z.string(),
  observedGeneration: field.count,
})
export type Condition = z.infer<typeof conditionSchema>

const countsSchema = z.object({
  wanted: field.count,
  healthy: field.count,
  /** Healthy, and of the present spec. */
  updated: field.count,
  succeeded: field.count,
  failed: field.count,
  /** Of a job, if there are any: those that were stopped or never started, by `cancel` or `maxFailures`. */
  cancelled: field.count.optional(),
})
export type Counts = z.infer<typeof countsSchema>

const lastRunSchema = z.object({
  /** Its due time, which is its slot. */
  due: z.string(),
  succeeded: z.boolean(),
  message: z.string(),
  /** The one that it was started under, if that is known. */
  generation: field.count.optional(),
})

/** Nodes in order of name. A long list is cut, and `count` is that of all. */
const namesSchema = z.object({ count: field.count, names: z.array(z.string()) })
export type Names = z.infer<typeof namesSchema>

const coverageSchema = z.object({
  /** The slots that are steady on the present spec. */
  done: field.count,
  /** The other slots, and copies that are to stop, apart from those on the nodes below. */
  pending: field.count,
  /** Where it has failed, within `update.maxFailures`. */
  failed: namesSchema.optional(),
  /** Of a `system` workload: its nodes that are offline, and those that a cordon keeps from the present spec. */
  offline: namesSchema.optional(),
  cordoned: namesSchema.optional(),
})
export type Coverage = z.infer<typeof coverageSchema>

/** An owner of release 0.1 gives none of these. */
const detailsSchema = z.object({
  /** Of a service: its healthy slots by the generation whose spec they run, the present one first. */
  generations: z.array(z.object({ generation: field.count, healthy: field.count })).optional(),
  /** Until its last stage is promoted: the one that it is at, and the healthy slots of the present spec on its nodes. */
  stage: z.object({ number: field.count, of: field.count, updated: field.count }).optional(),
  /** Of a `system` workload, and of a service with `update.maxFailures`. */
  coverage: coverageSchema.optional(),
  /** Of a schedule: its latest run that has finished, and when the next is due. */
  schedule: z.object({ lastRun: lastRunSchema.optional(), nextRun: z.string().optional() }).optional(),
  /** What its user should know, although it is no trouble. */
  notes: z.array(z.string()).optional(),
})
export type Details = z.infer<typeof detailsSchema>

export const statusSchema = z.object({
  observedGeneration: field.count,
  /** Rises with each status that is written, also from one owner to the next. */
  resourceVersion: field.count,
  conditions: z.array(conditionSchema),
  slots: countsSchema,
  ...detailsSchema.shape,
})
export type Status = z.infer<typeof statusSchema>

/** A reason and a message. The message holds no elapsed time, so that a status at rest does not change. */
export interface Remark {
  reason: string
  message: string
}

/** All that the conditions depend on. */
export interface Summary {
  generation: number
  job: boolean
  counts: Counts
  /** The counts in words. */
  health?: string
  /** The first that applies is given. */
  state:
    | { is: 'unobserved' | 'deleting' | 'suspended' | 'complete' | 'failed'; remark: Remark }
    /** A slot is blocked, unhealthy or has no node. */
    | { is: 'troubled'; remark: Remark }
    | { is: 'working' | 'resting'; remark: Remark }
  /** Trouble that does not stop its progress, such as crashes or a failed run. `isPast`: it has been changed since. */
  degraded?: Remark & { isPast?: boolean }
  details?: Details
}

type ConditionValue = [status: boolean | undefined, remark?: Remark]

function conditionValues(summary: Summary, runtimeWasReady: boolean): Record<ConditionType, ConditionValue> {
  const { state, counts, health: message = '', job, degraded } = summary
  const { remark } = state
  const allHealthy = counts.healthy >= counts.wanted
  const defaults: Record<ConditionType, ConditionValue> = {
    Ready: [false, remark],
    Progressing: [false, remark],
    Degraded: degraded ? [true, degraded] : [false],
    Suspended: [false],
    RuntimeReady: [true],
    Complete: [false],
    Failed: [false],
    Finished: [false],
  }
  switch (state.is) {
    case 'unobserved':
      for (const type of conditionTypes) defaults[type] = [undefined, remark]
      return defaults
    case 'deleting':
      return remark.reason === 'Deleting'
        ? { ...defaults, Progressing: [true, remark] }
        : { ...defaults, Degraded: [true, remark] }
    case 'suspended':
      return {
        ...defaults,
        Suspended: [true, remark],
        RuntimeReady: runtimeWasReady ? [true] : [false, missingRuntime],
      }
    case 'complete':
      return { ...defaults, Complete: [true, remark], Finished: [true, remark] }
    case 'failed':
      return { ...defaults, Degraded: [true, remark], Failed: [true, remark], Finished: [true, remark] }
    case 'troubled':
      // Hooks end by themselves, so that is no trouble.
      if (remark.reason === 'NotReady') return { ...defaults, Progressing: [true, remark] }
      return {
        ...defaults,
        Degraded: [true, remark],
        RuntimeReady: remark.reason === 'AdapterMissing' ? [false, remark] : [true],
      }
    case 'working':
    case 'resting':
      return {
        ...defaults,
        Ready:
          degraded && !degraded.isPast && (job || !allHealthy)
            ? [false, degraded]
            : [allHealthy, allHealthy ? { reason: 'Healthy', message } : job ? remark : { ...remark, message }],
        Progressing: [state.is === 'working', remark],
      }
  }
}

const missingRuntime: Remark = { reason: 'AdapterMissing', message: 'no matching node has the runtime' }
const asExpected: Remark = { reason: 'AsExpected', message: '' }

/** Builds every condition on every path. It returns `old` itself if nothing would change. */
export function statusOf(summary: Summary, old: Status | undefined, wallMs: number, leastVersion = 0): Status {
  const before = (type: string): Condition | undefined => old?.conditions.find((condition) => condition.type === type)
  const values = conditionValues(summary, before('RuntimeReady')?.status !== 'False')
  const conditions = conditionTypes.slice(0, summary.job ? undefined : 5).map((type): Condition => {
    const [holds, { reason, message } = asExpected] = values[type]
    const status = holds === undefined ? 'Unknown' : holds ? 'True' : 'False'
    const last = before(type)
    const lastTransitionTime = last?.status === status ? last.lastTransitionTime : new Date(wallMs).toISOString()
    return { type, status, reason, message, lastTransitionTime, observedGeneration: summary.generation }
  })
  const resourceVersion = old?.resourceVersion ?? 0
  const { generation, counts, details } = summary
  const status = { observedGeneration: generation, resourceVersion, conditions, slots: counts, ...details }
  if (old && JSON.stringify(status) === JSON.stringify(old)) return old
  return { ...status, resourceVersion: Math.max(resourceVersion, leastVersion) + 1 }
}

export function conditionOf(status: Status, type: ConditionType): Condition | undefined {
  return status.conditions.find((condition) => condition.type === type)
}
