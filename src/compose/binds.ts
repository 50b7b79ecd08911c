import { dirname, join, relative } from 'node:path'
import { limits } from '../model/limits.ts'
import type { Spec } from '../model/spec.ts'
import { volumeMountsOf } from '../model/template.ts'
import { refusal } from './findings.ts'
import type { Project } from './load.ts'
import type { Bind, Mounts, VolumeUse } from './mounts.ts'
import { isWithin, pathVolumeName } from './names.ts'

function* upwards(path: string): Generator<string> {
  for (let at = path; ; at = dirname(at)) {
    yield at
    if (at === dirname(at)) return
  }
}

/** What the mesh has of the project already. */
export interface Existing {
  specs: Spec[]
  hasVolume(name: string): boolean
}

function isBelow(path: string, folder: string): boolean {
  return path !== folder && isWithin(path, folder)
}

/**
 * Makes a volume of each source that some container may write to, and returns the other mounts, which are sent.
 * Where one such source lies in another, its volume is mounted at that place in the outer one too, so both show the same.
 */
export function resolveBinds(project: Project, { binds, volumes }: Mounts, existing: Existing): Bind[] {
  const extra = binds[limits.composeMounts] ?? volumes[limits.composeMounts]
  if (extra)
    throw refusal(
      extra.section.at,
      `a project may have at most ${limits.composeMounts} bind mounts, and as many of volumes. Split it`,
    )
  const nameOf = (path: string): string => pathVolumeName(`${project.name}_bind`, relative(project.dir, path))
  const writable = [...new Set(binds.filter(({ readOnly }) => !readOnly).map(({ source }) => source))]
  const sent: Bind[] = []
  for (const bind of binds) {
    const { service, source, section } = bind
    if (!writable.includes(source)) {
      sent.push(bind)
      const other = writable.find((path) => isBelow(path, source) || isBelow(source, path))
      if (other)
        section.warn(
          `is sent at each apply, and does not show what containers write to ${project.shown(other)}. To share that, remove ":ro"`,
        )
      continue
    }
    volumes.push({ ...bind, volume: nameOf(source), seed: source })
    const wanted = writable.filter((path) => isBelow(path, source))
    const inner = innerSources(source, wanted, nameOf, existing)
    const apart = wanted.find((path) => !inner.includes(path))
    const targets = [...binds, ...volumes]
      .filter((other) => other.service === service && !('isInner' in other))
      .map(({ to }) => to)
    for (const field of ['mounts', 'tmpfs'])
      targets.push(...((service.fields[field] ?? []) as { to: string }[]).map(({ to }) => to))
    if (apart)
      section.warn(`keeps the ${project.shown(apart)} that its volume has, apart from the newer volume for that path`)
    for (const path of inner) {
      const to = join(bind.to, relative(source, path))
      const isCovered = targets.some((target) => isBelow(target, bind.to) && isWithin(to, target))
      if (!isCovered) volumes.push({ ...bind, to, volume: nameOf(path), seed: path, mustExist: false, isInner: true })
    }
  }
  return sent
}

/** Once a volume holds data, the volumes inside it stay as they are: one more or less would hide what was written. */
function innerSources(
  source: string,
  wanted: string[],
  nameOf: (path: string) => string,
  existing: Existing,
): string[] {
  const name = nameOf(source)
  const users = existing.specs.map(volumeMountsOf).filter((mounts) => mounts.some((mount) => mount.name === name))
  if (users.length === 0) return wanted.filter((path) => !existing.hasVolume(name) || existing.hasVolume(nameOf(path)))
  const kept = users.flatMap((mounts) =>
    mounts
      .filter((outer) => outer.name === name)
      .flatMap((outer) =>
        mounts.flatMap((mount) => {
          const path = join(source, relative(outer.to, mount.to))
          return isBelow(mount.to, outer.to) && mount.name === nameOf(path) ? path : []
        }),
      ),
  )
  return [...new Set(kept)]
}

/** Relative to the project, as a workload file in its folder would have it. */
function pathFrom(project: Project, path: string): string {
  const way = relative(project.dir, path)
  return way === '' ? '.' : way.startsWith('../') || way === '..' ? way : `./${way}`
}

export function setVolumes(project: Project, uses: VolumeUse[]): void {
  const firstUses = new Map<string, VolumeUse>()
  for (const use of uses) {
    const { service, section, volume, to, seed } = use
    const first = firstUses.get(volume) ?? use
    firstUses.set(volume, first)
    if (service.host === undefined && service.fields.kind !== 'system')
      section.refuse(
        'is a volume, which stays on one machine. Give x-berth "nodes" with one node, or make it a read-only bind mount',
      )
    else if (first.service.host !== service.host)
      section.refuse(
        `shares the volume ${volume} with ${first.service.key}, which is placed elsewhere. Put both on one node`,
      )
    const mounts = uses.filter((other) => other.service === service && other.volume === volume)
    if (mounts[0] !== use) continue
    const written = mounts
      .toSorted((a, b) => (a.to < b.to ? -1 : 1))
      .map((mount) => ({
        to: mount.to,
        ...(mount.readOnly && { readOnly: true }),

        ...(seed && { seed: pathFrom(project, seed) }),
      }))
    const [only] = written
    service.put(
      'volumes',
      volume,
      written.length > 1 ? written : Object.keys(only ?? {}).length === 1 ? to : only,
      section,
    )
  }
}

/** Each service's `files` is the nearest folder that holds the project and all that it mounts. */
export function setFileMounts(project: Project, sent: Bind[]): void {
  for (const { service, section, source, to } of sent) {
    const sources = sent.filter((bind) => bind.service === service).map((bind) => bind.source)
    const folder = [...upwards(project.dir)].find((path) => sources.every((one) => isWithin(one, path))) ?? '/'
    service.set('files', pathFrom(project, folder), section)
    service.put('fileMounts', to, relative(folder, source) || '.', section)
  }
}
