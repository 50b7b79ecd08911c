import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { method } from './methods.ts'

const keptSchema = z.object({
  sealed: field.bytes,
  /** When the peer stored it. */
  time: field.wallMs.optional(),
  /** Whether the peer holds all the files and images that its spec was sent with. */
  hasFiles: z.boolean(),
})

/** The versions of a workload that a peer keeps, oldest first. */
export const listGenerations = method({
  name: 'generations',
  priority: 'bulk',
  from: ['peer', 'client'],
  durable: false,
  request: z.object({ uid: field.hex16 }),
  answer: z.object({ kept: z.array(keptSchema).max(limits.page) }),
})
