import type { z } from 'zod'
import { parseDuration } from './duration.ts'
import { BerthError } from './errors.ts'
import { namePattern } from './fields.ts'
import { limits } from './limits.ts'
import { type Spec, specShape } from './spec.ts'
import { healthPortOf, portsOf, variableFor } from './template.ts'

type Problem = [path: (string | number)[], message: string]

const jobFields = ['timeout', 'retries', 'keepFor', 'priority', 'schedule'] as const
const scheduleFields = ['timezone', 'overlap', 'catchUp'] as const

function* kindProblems(spec: Spec): Generator<Problem> {
  for (const key of jobFields) {
    if (spec.kind !== 'job' && spec[key] !== undefined) yield [[key], 'is for jobs only. Add "kind: job", or remove it']
  }
  for (const key of scheduleFields) {
    if (!spec.schedule && spec[key] !== undefined) yield [[key], 'needs a "schedule". Add one, or remove it']
  }
  if (spec.kind === 'system' && spec.replicas !== undefined) {
    yield [['replicas'], 'does not go with "kind: system", which runs once on every matching node. Remove it']
  }
  if (spec.schedule && (spec.replicas ?? 1) !== 1) {
    yield [['replicas'], 'does not go with "schedule", which runs once for each due time. Remove it']
  }
  if (spec.kind === 'job' && spec.health)
    yield [['health'], 'is for services: a job is judged by its exit code. Remove it']
}

function* lossProblems(spec: Spec): Generator<Problem> {
  if (spec.update.order === 'start-first' && (spec.onLost !== 'replace' || spec.kind !== 'service')) {
    yield [
      ['update', 'order'],
      'start-first runs two copies for a moment, so it needs a service with "onLost: replace"',
    ]
  }
  if (spec.onLost !== 'fence') return
  if (spec.kind === 'job') {
    yield [['onLost'], 'fence is not for jobs: a job that was stopped may have done its work. Use wait or replace']
  }
  if (spec.kind === 'system') yield [['onLost'], 'fence is not for "kind: system", whose copies never move. Use wait']
  if (parseDuration(spec.lostAfter) < 2000) yield [['lostAfter'], 'must be at least 2s with "onLost: fence"']
}

function* portProblems(spec: Spec): Generator<Problem> {
  const taken = new Set<number>()
  for (const { name, port, to } of portsOf(spec)) {
    if (port !== 'auto' && taken.has(port)) yield [['ports', name], `repeats port ${port}. Give each name its own`]
    if (port !== 'auto') taken.add(port)
    if (to !== undefined && !spec.image) {
      yield [['ports', name, 'to'], `is for containers. A process listens on $${variableFor('PORT', name)}`]
    }
  }
  if (!spec.health) return
  const { http, tcp, command } = spec.health
  if ([http, tcp, command].filter((check) => check !== undefined).length !== 1) {
    yield [['health'], 'needs exactly one of http, tcp and command']
  } else if (command === undefined && !portsOf(spec).some(({ name }) => name === healthPortOf(spec))) {
    yield [['health'], 'needs "port" to name one of the workload\'s "ports"']
  }
}

function* environmentProblems(spec: Spec): Generator<Problem> {
  for (const key of ['env', 'secrets'] as const) {
    for (const variable of Object.keys(spec[key] ?? {})) {
      if (variable.startsWith('BERTH_')) yield [[key, variable], 'starts with BERTH_, which Berth sets. Rename it']
      if (key === 'secrets' && Object.hasOwn(spec.env ?? {}, variable))
        yield [[key, variable], 'is in "env" too. Remove one']
    }
  }
  for (const key of ['ports', 'volumes', 'connect'] as const) {
    const seen = new Set<string>()
    for (const name of Object.keys(spec[key] ?? {})) {
      if (seen.has(variableFor('', name))) yield [[key, name], 'would set the same variable as another name. Rename it']
      seen.add(variableFor('', name))
    }
  }
}

function* problems(spec: Spec): Generator<Problem> {
  if (spec.command === undefined && spec.image === undefined) yield [[], 'needs a "command" or an "image"']
  if (spec.volumes && spec.kind !== 'system' && spec.nodes?.length !== 1) {
    yield [['volumes'], 'stay on one machine. Add "nodes" with one node, or use "kind: system"']
  }
  for (const kind of Object.keys(spec.resources ?? {})) {
    if (!namePattern.test(kind)) yield [['resources', kind], 'is not cpu, memory or a kind of device such as gpu']
  }
  if (Buffer.byteLength(JSON.stringify(spec)) > limits.specBytes) {
    yield [[], `is larger than ${limits.specBytes / 1024} KiB. Send large content with "files"`]
  }
  yield* kindProblems(spec)
  yield* lossProblems(spec)
  yield* portProblems(spec)
  yield* environmentProblems(spec)
}

/** The fields, and the rules between them. */
export const specSchema = specShape
  .superRefine(
    (spec, context) => {
      for (const [path, message] of problems(spec)) context.addIssue({ code: 'custom', path, message })
    },
    { when: ({ issues }) => issues.length === 0 },
  )
  .transform((spec): Spec => (spec.kind === 'system' ? spec : { ...spec, replicas: spec.replicas ?? 1 }))

export function parseSpec(input: unknown): Spec {
  const result = specSchema.safeParse(input)
  if (result.success) return result.data
  throw new BerthError('invalid', result.error.issues.map(describeIssue).join('\n'))
}

function describeIssue({ path, message }: z.core.$ZodIssue): string {
  return `${path.length > 0 ? path.join('.') : 'workload'}: ${message}`
}
