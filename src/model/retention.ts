import * as z from 'zod'
import { parseDuration } from '../util/duration.ts'
import * as field from './fields.ts'

const age = field.duration('30s', 'd').meta({ examples: ['7d', '90d'] })

/** `retain` in the node file. */
export const retainSchema = z.strictObject({
  log: age.optional(),
  jobs: age.optional(),
  /** Lets `log` drop own entries that no witness holds. */
  unwitnessed: z.boolean().optional(),
})

/** How long a node keeps what is over. What has no age here is kept for ever. */
export interface Retention {
  logMs?: number
  jobsMs?: number
  unwitnessed?: boolean
}

export function retentionOf({ log, jobs, unwitnessed }: z.infer<typeof retainSchema> = {}): Retention {
  return {
    logMs: log === undefined ? undefined : parseDuration(log),
    jobsMs: jobs === undefined ? undefined : parseDuration(jobs),
    unwitnessed,
  }
}

export const holdBackSchema = z.object({ why: z.string(), remedy: z.string() })

/** What one pruning of the logs has done. */
export const prunedSchema = z.object({
  /** Each log of which `entries` were dropped, and the index at which it now starts. */
  logs: z.array(z.object({ node: z.string(), nodeId: z.string(), first: field.count, entries: field.count })),
  /** Set if entries that are old enough had to stay. */
  heldBack: holdBackSchema.optional(),
})
export type Pruned = z.infer<typeof prunedSchema>
