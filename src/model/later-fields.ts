import { containerFields } from './container-spec.ts'
import type { Feature } from './features.ts'
import { percentageOf } from './percentage.ts'
import type { Spec } from './spec.ts'
import { sweepFields } from './sweep-rules.ts'

/** What the spec uses that release 0.1 cannot read, each with the feature of the releases that can. */
export function* laterFields(spec: Spec): Generator<[Feature, what: string]> {
  for (const key of ['restartAfter', 'startWithin'] as const) {
    if (spec.health?.[key] !== undefined) yield ['health-restart', `"health.${key}"`]
  }
  for (const key of sweepFields) if (spec[key] !== undefined) yield ['sweeps', `"${key}"`]
  if (spec.attached) yield ['exec', '"attached" (run --attached, -i or -t)']
  for (const [kind, amount] of Object.entries(spec.resources ?? {})) {
    if (typeof amount === 'object') yield ['devices', `the long form of "resources.${kind}"`]
  }
  const { parallel, stages = [], maxFailures } = spec.update
  if (typeof parallel === 'string') yield ['update-shares', 'a percentage in "update.parallel"']
  if (stages.some(percentageOf)) yield ['update-shares', 'a percentage in "update.stages"']
  if (maxFailures !== undefined) yield ['update-shares', '"update.maxFailures"']
  if (typeof spec.spread === 'object') yield ['spread-max', '"spread" with "by"']
  for (const key of ['app', 'after', 'rerun', 'secretFiles', ...containerFields] as const) {
    if (spec[key] !== undefined) yield ['apps', `"${key}"`]
  }
  for (const key of ['timeout', 'failures'] as const) {
    if (spec.health?.[key] !== undefined) yield ['apps', `"health.${key}"`]
  }
  if (spec.image && Object.keys(spec.connect ?? {}).length > 0) yield ['apps', '"connect" with "image"']
  for (const [name, mount] of Object.entries(spec.volumes ?? {})) {
    if (typeof mount !== 'string') yield ['apps', `the long form of "volumes.${name}"`]
  }
  for (const [name, given] of Object.entries(spec.ports ?? {})) {
    const { port, protocol, hosts } = typeof given === 'object' ? given : { port: given }
    if (protocol || hosts) yield ['apps', `"ports.${name}.${protocol ? 'protocol' : 'hosts'}"`]
    else if (typeof port === 'string' && port !== 'auto') yield ['apps', `the range of "ports.${name}"`]
  }
}
