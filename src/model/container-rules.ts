import { containerFields } from './container-spec.ts'
import type { Spec } from './spec.ts'
import type { Problem } from './spec-problem.ts'
import { portsOf, secretFilesOf, volumeMountsOf } from './template.ts'

const forContainers = 'is for containers. Add "image", or remove it'

export function* containerProblems(spec: Spec): Generator<Problem> {
  if (spec.image === undefined) {
    for (const key of containerFields) if (spec[key] !== undefined) yield [[key], forContainers]
    return
  }
  if (spec.args && typeof spec.command === 'string') {
    yield [['args'], 'does not go with a "command" that is a script. Put them in the script, or make it a list']
  }
  if (spec.aliases && spec.app === undefined) yield [['aliases'], 'are names within an "app". Add one, or remove them']
  if (spec.push && spec.pullSecret)
    yield [['pullSecret'], 'does not go with "push", which uses no registry. Remove one']
  for (const key of Object.keys(spec.labels ?? {})) {
    if (key.startsWith('berth.')) yield [['labels', key], 'starts with "berth.", which Berth sets. Rename it']
  }
  for (const [name, limit] of Object.entries(spec.ulimits ?? {})) {
    const isAbove = typeof limit === 'object' && limit.hard >= 0 && (limit.soft < 0 || limit.soft > limit.hard)
    if (isAbove) yield [['ulimits', name], 'has "soft" above "hard". Lower it']
  }
  if (spec.network === undefined) return
  for (const key of ['networks', 'aliases', 'connect'] as const) {
    if (spec[key]) yield [[key], `does not go with "network: ${spec.network}". Remove one`]
  }
  for (const { name, port, to = port } of portsOf(spec)) {
    if (spec.network === 'none') yield [['ports', name], 'does not go with "network: none". Remove one']
    else if (to !== port) yield [['ports', name, 'to'], 'must be the same as "port" on the host\'s network. Remove it']
  }
}

export function* mountProblems(spec: Spec): Generator<Problem> {
  const volumes = volumeMountsOf(spec)
  for (const { name, readOnly, path, seed } of volumes) {
    if (spec.image === undefined && (readOnly || path))
      yield [['volumes', name], `has "readOnly" or "path", which ${forContainers}`]
    if (seed && volumes.some((other) => other.name === name && (other.seed ?? seed) !== seed)) {
      yield [['volumes', name], 'has two seeds. Keep one']
    }
  }
  if (spec.image === undefined) {
    for (const [name, file] of Object.entries(spec.secretFiles ?? {})) {
      for (const key of ['to', 'uid', 'gid'] as const) {
        if (typeof file === 'object' && file[key] !== undefined) yield [['secretFiles', name, key], forContainers]
      }
    }
    return
  }
  if (spec.fileMounts && spec.files === undefined)
    yield [['fileMounts'], 'mounts parts of "files". Add that, or remove it']
  // Release 0.1 takes a spec whose volumes and mounts share a path, so only the later fields are checked against them.
  const taken = new Set([...volumes, ...(spec.mounts ?? [])].map(({ to }) => to))
  const later = {
    tmpfs: (spec.tmpfs ?? []).map((mount) => (typeof mount === 'string' ? mount : mount.to)),
    fileMounts: Object.keys(spec.fileMounts ?? {}),
    secretFiles: secretFilesOf(spec).map(({ to }) => to),
  }
  for (const [key, paths] of Object.entries(later)) {
    for (const path of paths) {
      if (taken.has(path)) yield [[key], `mounts at ${path}, where something else is mounted. Choose another path`]
      taken.add(path)
    }
  }
}
