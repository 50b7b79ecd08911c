import * as z from 'zod'
import { parseDuration } from '../util/duration.ts'
import * as field from './fields.ts'

const age = field.duration('30s').meta({ examples: ['7d', '90d'] })

/** `retain` in the node file. */
export const retainSchema = z.strictObject({
  log: age.optional(),
  jobs: age.optional(),
})

/** How long a node keeps what is over. What has no age here is kept for ever. */
export interface Retention {
  logMs?: number
  jobsMs?: number
}

export function retentionOf({ log, jobs }: z.infer<typeof retainSchema> = {}): Retention {
  return {
    logMs: log === undefined ? undefined : parseDuration(log),
    jobsMs: jobs === undefined ? undefined : parseDuration(jobs),
  }
}
