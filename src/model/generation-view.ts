import * as z from 'zod'
import * as field from './fields.ts'

const actor = z.object({ node: z.string(), id: z.string(), user: z.string().optional() })

export const generationViewSchema = z.object({
  generation: field.count,
  time: z.string().nullable().describe('When a peer first stored it'),
  change: z.string().describe('The command that made it'),
  changedBy: actor,
  author: actor.extend({ scope: z.string().optional() }),
  authorProof: z.enum(['proved', 'reported']).describe('Whether an export can prove the author'),
  written: field.count.describe('The generation in which its spec was applied'),
  reason: z.string().optional().describe('Of a rollback'),
  current: z.boolean(),
  hasFiles: z.boolean().describe('Whether the peers still hold its files, without which it cannot be rolled back to'),
  diffFrom: field.count.nullable().describe('The generation that the diff is against'),
  diff: z.array(
    z.object({
      field: z.string(),
      from: z.unknown().optional(),
      to: z.unknown().optional(),
      hidden: z.literal(true).optional(),
    }),
  ),
})
export type GenerationView = z.infer<typeof generationViewSchema>
