import * as z from 'zod'
import * as field from './fields.ts'
import { limits } from './limits.ts'
import { percentageOf } from './percentage.ts'
import { parseSelector } from './selector.ts'

function countOrPercentage(least: number): z.ZodUnion<[z.ZodNumber, z.ZodString]> {
  const problem = `must be a whole number, or a whole percentage from ${least}% to 100%`
  return z.union([
    z.number().int().min(least).max(limits.replicas),
    z
      .string()
      .refine((text) => (percentageOf(text) ?? -1) >= least, problem)
      .meta({ examples: ['10%'] }),
  ])
}

function checkStage(text: string): void {
  if (!text.includes('%')) parseSelector(text)
  else if (!percentageOf(text)) throw new Error('must be a selector, or a whole percentage from 1% to 100%')
}

/** A percentage counts the nodes of earlier stages too, so one that does not rise would add none. */
function checkRising(stages: string[], context: z.RefinementCtx): void {
  let highest = 0
  for (const [at, stage] of stages.entries()) {
    const percentage = percentageOf(stage)
    if (!percentage) continue
    if (percentage <= highest) {
      const message = `must be more than ${highest}%, since a stage includes those before it`
      context.addIssue({ code: 'custom', path: [at], message })
    }
    highest = Math.max(highest, percentage)
  }
}

export const updateSchema = z.strictObject({
  parallel: countOrPercentage(1).default(1),
  order: z.enum(['stop-first', 'start-first']).default('stop-first'),
  deadline: field.duration('1s').default('5m'),
  rollback: z.boolean().default(true),
  /** Each is a selector, or a percentage of the workload's nodes. */
  stages: z
    .array(z.string().max(4096).superRefine(field.readableBy(checkStage)))
    .max(16)
    .superRefine(checkRising)
    .optional(),
  /** How many slots may fail without holding up an update. */
  maxFailures: countOrPercentage(0).optional(),
})
