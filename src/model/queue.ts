import * as z from 'zod'
import * as field from './fields.ts'
import { limits } from './limits.ts'

export const queuedJobSchema = z.object({
  place: field.count
    .nullable()
    .describe('From 1, among the jobs of all scopes. Null if it waits for something other than room'),
  name: z.string(),
  uid: z.string(),
  slots: field.count.describe('Those that have yet to start'),
  priority: z.number(),
  appliedBy: z.object({ node: z.string(), user: z.string().optional(), scope: z.string().optional() }),
  recentUseMs: field.count.describe('Of its user or scope, as the order counts it, in milliseconds of a whole node'),
  queuedAt: z.string(),
  reason: z.string(),
  message: z.string(),
  reserved: z.array(z.string()).max(limits.reservations).describe('The nodes that are being cleared for it'),
})
export type QueuedJob = z.infer<typeof queuedJobSchema>

export const queueViewSchema = z.object({
  jobs: z.array(queuedJobSchema),
  places: field.count.describe('How many jobs have a place, in all scopes'),
  more: field.count.describe('How many the limit has left out'),
  unheard: z
    .array(z.string())
    .describe('Peers whose jobs are missing: they did not answer, or are of an earlier release'),
})
export type QueueView = z.infer<typeof queueViewSchema>
