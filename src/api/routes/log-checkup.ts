import * as z from 'zod'
import { holdBackSchema } from '../../model/retention.ts'
import type { DaemonState } from '../route.ts'

export const logCheckupSchema = z.object({
  /** This node's log holds the entries from `first` up to `size`. */
  first: z.number(),
  size: z.number(),
  /** `retain.log`, if it is set. */
  retainMs: z.number().optional(),
  /** Why entries that are older than that have to stay, while that is so. */
  heldBack: holdBackSchema.optional(),
  /** The witnesses that cannot follow this pruned log: for their `release`, or the old `checkpoint` that they hold. */
  stranded: z.array(z.object({ node: z.string(), cause: z.enum(['release', 'checkpoint']) })),
})
export type LogCheckup = z.infer<typeof logCheckupSchema>

export function checkLog({ mesh: { store, roster, pruner, publisher } }: DaemonState['node']): LogCheckup {
  return {
    first: store.log.first,
    size: store.log.size,
    retainMs: pruner.retention().logMs,
    heldBack: pruner.heldBack,
    stranded: [...publisher.stranded].flatMap(([id, cause]) =>
      roster.member(id) ? { node: roster.nameOf(id), cause } : [],
    ),
  }
}
