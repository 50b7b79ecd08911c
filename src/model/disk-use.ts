import * as z from 'zod'

/** The first four are the store. `state` is its workloads, jobs and all else, and what is not yet compacted. */
const diskParts = ['log', 'mirrors', 'state', 'reserve', 'blobs', 'output', 'work', 'volumes', 'supervisor'] as const

/** What takes up a node's state folder. */
export const diskUseSchema = z.object({
  /** `atLeast`: the part has too many files to count them all. */
  parts: z.array(z.object({ part: z.enum(diskParts), bytes: z.number(), atLeast: z.boolean().optional() })),
  freeBytes: z.number(),
  /** By how much the store has grown, or shrunk if negative, in the last `overMs`: a week at most. */
  growth: z.object({ bytes: z.number(), overMs: z.number() }),
})
export type DiskUse = z.infer<typeof diskUseSchema>
