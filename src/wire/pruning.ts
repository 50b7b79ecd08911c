import * as z from 'zod'
import * as field from '../model/fields.ts'
import { method, nothing, page } from './methods.ts'

const closing = z.object({
  uid: field.hex16,
  version: z.object({ generation: field.count, hash: field.hex32 }).optional(),
})
const moment = z.object({ run: field.hex12, at: field.count })

/** Asks a member to close workloads, or with `confirm` whether they have been closed ever since. */
export const close = method({
  name: 'close',
  priority: 'control',
  from: ['peer'],
  durable: true,
  request: z.object({
    workloads: page(closing),
    /** The latest time in their origins. */
    horizon: field.wallMs,
    /** Changes nothing, and asks whether it would close them and has caught up on them. */
    dryRun: z.boolean().optional(),
    /** `agreed` is the `moment` of the first answer, and `members` the hash of the keys that the asker knew. */
    confirm: z.object({ agreed: moment, members: field.hex32 }).optional(),
  }),
  answer: z.object({ closed: page(z.boolean()), moment }),
})

/** Says that every member has confirmed. They have been over for at least `overForMs`. */
export const prunable = method({
  name: 'prunable',
  priority: 'control',
  from: ['peer'],
  durable: true,
  request: z.object({ workloads: page(closing), overForMs: field.count }),
  answer: nothing,
})
