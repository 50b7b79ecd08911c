import type { z } from 'zod'
import { parseDuration } from '../util/duration.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { nearest } from '../util/nearest.ts'
import { containerProblems, mountProblems } from './container-rules.ts'
import { containerFields } from './container-spec.ts'
import { check, listProblems, sentenceOf } from './document/check.ts'
import { namePattern } from './fields.ts'
import { limits } from './limits.ts'
import { routeProblems } from './routes.ts'
import { parseSchedule } from './schedule.ts'
import { type Spec, specShape } from './spec.ts'
import { notWithAttached, notWithSchedule, notWithSystem, type Problem, reservedVariable } from './spec-problem.ts'
import { matrixProblems, sweepProblems } from './sweep-rules.ts'
import {
  connectionsOf,
  describePort,
  healthPortOf,
  numbersOf,
  portsOf,
  spanOf,
  spreadOf,
  variableFor,
} from './template.ts'

const jobFields = ['timeout', 'retries', 'keepFor', 'priority', 'schedule', 'rerun', 'attached'] as const
const scheduleFields = ['timezone', 'overlap', 'catchUp'] as const

function* kindProblems(spec: Spec): Generator<Problem> {
  for (const key of jobFields) {
    if (spec.kind !== 'job' && spec[key] !== undefined) yield [[key], 'is for jobs only. Add "kind: job", or remove it']
  }
  for (const key of scheduleFields) {
    if (!spec.schedule && spec[key] !== undefined) yield [[key], 'needs a "schedule". Add one, or remove it']
  }
  if (spec.rerun && spec.schedule)
    yield [['rerun'], 'does not go with "schedule", which decides when it runs. Remove one']
  if (spec.after?.includes(spec.name)) yield [['after'], 'names the workload itself. Remove that']
  if (spec.kind === 'job' && spec.update.maxFailures !== undefined)
    yield [['update', 'maxFailures'], 'is for roll-outs, which a job does not have. Remove it']
  if (spec.kind === 'job' && spec.health)
    yield [['health'], 'is for services: a job is judged by its exit code. Remove it']
}

function* replicaProblems(spec: Spec): Generator<Problem> {
  if (spec.kind === 'system' && spec.replicas !== undefined) {
    yield [['replicas'], notWithSystem]
  }
  if (spec.kind === 'system' && spreadOf(spec)?.max !== undefined) {
    yield [['spread', 'max'], notWithSystem]
  }
  if (spec.schedule && (spec.replicas ?? 1) !== 1) {
    yield [['replicas'], notWithSchedule]
  }
}

/** A caller is attached to one run. */
function* attachedProblems(spec: Spec): Generator<Problem> {
  if (!spec.attached) return

  if ((spec.replicas ?? 1) !== 1) yield [['replicas'], notWithAttached]
  if (spec.retries) yield [['retries'], notWithAttached]
  if (spec.schedule) yield [['schedule'], notWithAttached]
  if (spec.onLost !== 'wait') yield [['onLost'], notWithAttached]
  if (spec.tty && spec.attached.stdin && !spec.attached.terminal)
    yield [['tty'], 'would change the bytes of the input. Remove it, or ask for a terminal with -t']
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
  const ports = portsOf(spec)
  if (ports.reduce((sum, { count }) => sum + count, 0) > limits.ports) {
    yield [['ports'], `can hold at most ${limits.ports} ports, with those of its ranges. For more, use "network: host"`]
    return
  }
  for (const port of ports) {
    const { name, to, count, protocol, hosts } = port
    const repeated = numbersOf(port).find((number) => taken.has(number))
    if (repeated) yield [['ports', name], `repeats ${describePort(repeated)}. Give each name its own`]
    for (const number of numbersOf(port)) taken.add(number)
    const given = spec.ports?.[name]
    if (to !== undefined && !spec.image) {
      yield [['ports', name, 'to'], `is for containers. A process listens on $${variableFor('PORT', name)}`]
    } else if (typeof given === 'object' && given.to !== undefined && spanOf(given.to)[1] !== count) {
      yield [['ports', name, 'to'], `must be as many ports as "port", which is ${count}`]
    }
    if (hosts && (protocol === 'udp' || count > 1)) yield [['ports', name, 'hosts'], 'needs a single TCP port']
  }
  yield* routeProblems(spec)
  if (!spec.health) return
  const { http, tcp, command } = spec.health
  if ([http, tcp, command].filter((check) => check !== undefined).length !== 1) {
    yield [['health'], 'needs exactly one of http, tcp and command']
  } else if (command === undefined && !portsOf(spec).some(({ name }) => name === healthPortOf(spec))) {
    yield [['health'], 'needs "port" to name one of the workload\'s "ports"']
  } else if (command === undefined && ports.find(({ name }) => name === healthPortOf(spec))?.protocol === 'udp') {
    yield [['health'], 'cannot check a UDP port. Use "command"']
  }
}

function* environmentProblems(spec: Spec): Generator<Problem> {
  for (const key of ['env', 'secrets'] as const) {
    for (const variable of Object.keys(spec[key] ?? {})) {
      if (variable.startsWith('BERTH_')) yield [[key, variable], reservedVariable]
      if (key === 'secrets' && Object.hasOwn(spec.env ?? {}, variable))
        yield [[key, variable], 'is in "env" too. Remove one']
    }
  }
  for (const key of ['ports', 'volumes', 'connect', 'secretFiles'] as const) {
    const seen = new Set<string>()
    for (const name of Object.keys(spec[key] ?? {})) {
      if (seen.has(variableFor('', name))) yield [[key, name], 'would set the same variable as another name. Rename it']
      seen.add(variableFor('', name))
    }
  }
}

function* programProblems(spec: Spec): Generator<Problem> {
  if (spec.command === undefined && spec.image === undefined) yield [[], 'needs a "command" or an "image"']
}

function* connectProblems(spec: Spec): Generator<Problem> {
  for (const { name, workload, port } of connectionsOf(spec)) {
    if (!namePattern.test(workload) || !namePattern.test(port))
      yield [['connect', name], 'must be WORKLOAD:PORTNAME, both in lower case as they are named']
  }
  for (const [name, targets] of Object.entries(spec.connect ?? {})) {
    if (Array.isArray(targets) && spec.image === undefined)
      yield [['connect', name], 'is a list, which is for containers. A process has one address for each name']
  }
}

function* volumeProblems(spec: Spec): Generator<Problem> {
  if (Object.keys(spec.volumes ?? {}).length > 0 && spec.kind !== 'system' && spec.nodes?.length !== 1) {
    yield [['volumes'], 'stay on one machine. Add "nodes" with one node, or use "kind: system"']
  }
}

function* zoneProblems({ schedule, timezone }: Spec): Generator<Problem> {
  try {
    if (schedule && timezone) parseSchedule(schedule, timezone)
  } catch (error) {
    yield [['schedule'], messageOf(error)]
  }
}

/** Each rule with the fields that it reads. It runs when those are valid, so that all errors come at once. */
const rules: [(spec: Spec) => Generator<Problem>, (keyof Spec)[]][] = [
  [programProblems, ['command', 'image']],
  [connectProblems, ['connect', 'image']],
  [volumeProblems, ['volumes', 'kind', 'nodes']],
  [zoneProblems, ['schedule', 'timezone']],
  [kindProblems, ['kind', 'update', 'schedule', 'after']],
  [replicaProblems, ['kind', 'schedule', 'replicas', 'spread']],
  [attachedProblems, ['attached', 'replicas', 'retries', 'schedule', 'onLost', 'tty']],
  [sweepProblems, ['kind', 'schedule', 'attached']],
  [matrixProblems, ['matrix', 'replicas', 'update', 'env', 'secrets']],
  [lossProblems, ['kind', 'update', 'onLost', 'lostAfter']],
  [portProblems, ['ports', 'image', 'health']],
  [environmentProblems, ['env', 'secrets', 'ports', 'volumes', 'connect', 'secretFiles']],
  [containerProblems, ['image', 'command', 'app', 'ports', 'connect', ...containerFields]],
  [mountProblems, ['image', 'files', 'volumes', 'mounts', 'secretFiles', 'tmpfs', 'fileMounts']],
]

const fieldNames = Object.keys(specShape.shape)

/** The fields that have an error, or that a misspelt key stands for. */
function invalidFields(issues: z.core.$ZodRawIssue[]): Set<PropertyKey | undefined> {
  return new Set(
    issues.flatMap((issue): (PropertyKey | undefined)[] =>
      issue.code === 'unrecognized_keys' && !issue.path?.length
        ? issue.keys.map((key) => nearest(key, fieldNames))
        : [issue.path?.[0]],
    ),
  )
}

function checkRules(spec: Spec, context: z.RefinementCtx): void {
  const invalid = invalidFields(context.issues)
  for (const [rule, reads] of rules) {
    if (reads.some((key) => invalid.has(key))) continue
    for (const [path, message] of rule(spec)) context.addIssue({ code: 'custom', path, message })
  }
  if (invalid.size === 0 && Buffer.byteLength(JSON.stringify(withReplicas(spec))) > limits.specBytes) {
    context.addIssue(`is larger than ${limits.specBytes / 1024} KiB. Send large content with "files"`)
  }
}

/** The keys keep the schema's order, so that a spec that is read again has the same bytes. */
function withReplicas({ name, kind, replicas = 1, ...rest }: Spec): Spec {
  return kind === 'system' ? { name, kind, ...rest } : { name, kind, replicas, ...rest }
}

/** The fields, and the rules between them. */
export const specSchema = specShape
  .superRefine(checkRules, {
    when: ({ issues }) => !issues.some(({ code, path }) => code === 'invalid_type' && !path?.length),
  })
  .transform(withReplicas)

/** Reads a workload that came as JSON. It throws one `invalid` error with a line for each thing that is wrong. */
export function parseSpec(input: unknown): Spec {
  const checked = check(specSchema, input)
  if (!checked.problems) return checked.value
  throw new BerthError(
    'invalid',
    listProblems(checked.problems, (problem) => sentenceOf(problem, 'the workload')),
  )
}
