import * as z from 'zod'

const holdUpSchema = z.object({
  node: z.string(),
  /** `in-use`: it has a copy, another version or a change under way. `failed`: see `message`. */
  reason: z.enum(['offline', 'earlier-release', 'in-use', 'failed']),
  /** How many finished jobs and deleted workloads wait for it. */
  workloads: z.number(),
  message: z.string().optional(),
})
export type HoldUp = z.infer<typeof holdUpSchema>

/** How `retain.jobs` stands on one node. */
export const jobPruningSchema = z.object({
  retainMs: z.number(),
  /** On a peer: the members whose agreement it lacks. */
  holdUps: z.array(holdUpSchema),
  /** On a worker: the outcomes that are twice as old as that, of jobs that no peer has made prunable. */
  unasked: z.number(),
})
export type JobPruning = z.infer<typeof jobPruningSchema>
