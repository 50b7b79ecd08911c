import { quote } from '../util/text.ts'
import { limits } from './limits.ts'
import { slotCountOf } from './matrix.ts'
import type { Spec } from './spec.ts'
import type { Problem } from './spec-problem.ts'
import { notWithAttached, notWithSchedule, reservedVariable } from './spec-problem.ts'

export const sweepFields = ['matrix', 'parallel', 'maxFailures'] as const

export function* sweepProblems(spec: Spec): Generator<Problem> {
  for (const key of sweepFields.filter((one) => spec[one] !== undefined)) {
    if (spec.kind !== 'job') {
      const other = key === 'matrix' ? 'remove it' : `for a roll-out put it under "update"`
      yield [[key], `is for jobs only. Add "kind: job", or ${other}`]
    } else if (spec.schedule) yield [[key], notWithSchedule]
    else if (spec.attached) yield [[key], notWithAttached]
  }
}

export function* matrixProblems(spec: Spec): Generator<Problem> {
  if (!spec.matrix) return
  const variables = Object.entries(spec.matrix)
  if (variables.length === 0) yield [['matrix'], 'has no variable. Add one, as in "seed: [1, 2, 3]", or remove it']
  if ((spec.replicas ?? 1) !== 1)
    yield [['replicas'], 'does not go with "matrix", which has one slot for each combination. Add a variable instead']
  if (spec.update.stages) yield [['update', 'stages'], 'does not go with "matrix". Remove it']
  if (slotCountOf(spec) > limits.replicas) {
    const product = variables.map(([, { length }]) => length).join(' x ')
    yield [['matrix'], `has ${product} combinations, and the most is ${limits.replicas}. Split it into several jobs`]
  }
  const bytesOf = (values: string[]): number => values.reduce((most, one) => Math.max(most, Buffer.byteLength(one)), 0)
  if (variables.reduce((sum, [name, values]) => sum + name.length + bytesOf(values), 0) > limits.combinationBytes) {
    const most = `${limits.combinationBytes / 1024} KiB`
    yield [['matrix'], `has a combination of more than ${most}. Send large values with "files", and list their names`]
  }
  for (const [name, values] of variables) {
    if (name.startsWith('BERTH_')) yield [['matrix', name], reservedVariable]
    for (const key of ['env', 'secrets'] as const) {
      if (Object.hasOwn(spec[key] ?? {}, name)) yield [['matrix', name], `is in "${key}" too. Remove one`]
    }
    const seen = new Set<string>()
    for (const [at, value] of values.entries()) {
      if (seen.has(value)) yield [['matrix', name, at], `repeats ${quote(value)}. Remove one`]
      seen.add(value)
    }
  }
}
