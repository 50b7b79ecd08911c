import type { Image, ImageCheck } from '../../host/runtime.ts'
import { describeWrongPlatform, type ImagePin, runsOn } from '../../model/image.ts'
import { architecture } from '../../system/architecture.ts'
import { listFolder } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { checkImage, runEngine } from '../container/engine.ts'
import type { Engine } from '../protocol.ts'

/** What QEMU calls an architecture, where that differs. */
const emulatorNames: Record<string, string> = { amd64: 'x86_64', arm64: 'aarch64', 386: 'i386', loong64: 'loongarch64' }

/** Its times are in nanoseconds, and 0 stands for the default. */
interface Healthcheck {
  Test?: string[]
  Interval?: number
  Timeout?: number
  StartPeriod?: number
  Retries?: number
}

/** From `image inspect`. Only podman has `NamesHistory`, and before version 5 it has the check outside `Config`. */
export interface Inspected {
  Id: string
  Os?: string
  Created?: string
  RootFS?: { Layers?: string[] | null }
  Architecture?: string
  RepoTags?: string[] | null
  RepoDigests?: string[] | null
  NamesHistory?: string[] | null
  Config?: { Healthcheck?: Healthcheck | null } | null
  Healthcheck?: Healthcheck | null
}

/** The images of an engine that one workload may have. */
export interface ImageSource {
  /** One that is present. */
  find(reference: string): Promise<Inspected | undefined>
  pull(reference: string): Promise<Inspected>
}

export async function inspectImage(engine: Engine, reference: string, signal?: AbortSignal): Promise<Inspected> {
  return JSON.parse(await runEngine(engine, ['image', 'inspect', reference], { signal }))[0]
}

/** The ids of all that the engine has. */
export async function listImages(engine: Engine, signal?: AbortSignal): Promise<Set<string>> {
  const listed = await runEngine(engine, ['images', '--all', '--quiet', '--no-trunc'], { signal })
  return new Set(listed.match(/[0-9a-f]{64}/g)?.map((hex) => `sha256:${hex}`))
}

/** Makes an image present: with `pin` that very one if it can be had, and otherwise whichever has the name. One that is present is not pulled. */
export async function pullImage(
  source: ImageSource,
  name: string,
  signal: AbortSignal,
  pin?: ImagePin,
): Promise<Image> {
  checkImage(name)
  const obtain = async (reference: string): Promise<Inspected> =>
    (await source.find(reference)) ??
    source.pull(reference).catch((error: unknown) => {
      signal.throwIfAborted()
      throw new BerthError('unavailable', `Could not pull ${reference}: ${messageOf(error)}`)
    })
  const accept = (found: Inspected): Image => {
    requireRunnable(name, found)
    return imageOf(found, name)
  }
  if (!pin) return accept(await obtain(name))

  const present = await source.find(pin.id)
  if (present?.Architecture === architecture && mayBeOf(present, name)) return imageOf(present, name)
  // One that was built here has no registry to agree with, and each host may have built its own.
  const named = await source.find(name)
  if (named && isBuiltHere(named)) return accept(named)
  // podman lists the digest of one architecture's image beside that of the whole list, and does not say which is which.
  let foreign = present && mayBeOf(present, name) ? present : undefined
  let failure: unknown = new BerthError('unavailable', `${name} was ${pin.id}, which is not here and is in no registry`)
  for (const digest of pin.digests) {
    try {
      const found = await obtain(`${repositoryOf(name)}@${digest}`)
      if (found.Architecture === architecture) return imageOf(found, name)
      foreign ??= found
    } catch (error) {
      signal.throwIfAborted()
      failure = error
    }
  }
  if (foreign) return accept(foreign)
  throw failure
}

/** An image of another architecture runs only where the kernel has been given an emulator for it. */
function requireRunnable(name: string, { Os, Architecture }: Inspected): void {
  const platform = { os: Os || 'linux', architecture: Architecture || architecture }
  if (runsOn(platform, architecture)) return
  const emulator = emulatorNames[platform.architecture] ?? platform.architecture
  const handlers = listFolder('/proc/sys/fs/binfmt_misc')
  if (handlers.some((handler) => handler.includes(emulator) || handler.startsWith('rosetta'))) return
  throw new BerthError('invalid', describeWrongPlatform(name, platform, 'this host', architecture))
}

export const repositoryOf = (reference: string): string => reference.replace(/@.*/, '').replace(/:[^/:]*$/, '')

/** An engine may add a registry to a name, or leave Docker Hub's out. */
function isOfRepository(reference: string, name: string): boolean {
  const short = (text: string): string => repositoryOf(text).replace(/^docker\.io\/(library\/)?/, '')
  return `/${short(reference)}`.endsWith(`/${short(name)}`)
}

/** Docker gives a build no digest, and podman one in a registry called `localhost`. */
function isBuiltHere({ RepoDigests }: Inspected): boolean {
  return (RepoDigests ?? []).every((reference) => reference.startsWith('localhost/'))
}

function namesOf({ RepoTags, RepoDigests, NamesHistory }: Inspected): string[] {
  return [RepoTags, RepoDigests, NamesHistory].flatMap((list) => list ?? [])
}

export function isKnownAs(found: Inspected, name: string): boolean {
  return namesOf(found).some((known) => isOfRepository(known, name))
}

/** A pin comes from another host, and must not choose some other image that happens to be here. */
function mayBeOf(found: Inspected, name: string): boolean {
  return namesOf(found).length === 0 || isKnownAs(found, name)
}

export function idOf({ Id }: Inspected): string {
  const hash = /[0-9a-f]{64}/.exec(Id)?.[0]
  if (!hash) throw new BerthError('unavailable', 'The container engine gave no id for the image')
  return `sha256:${hash}`
}

export function imageOf(found: Inspected, name: string): Image {
  const own = (found.RepoDigests ?? []).filter((reference) => isOfRepository(reference, name))
  const digests = new Set(own.flatMap((reference) => /sha256:[0-9a-f]{64}$/.exec(reference)?.[0] ?? []))
  const check = checkOf(found.Config?.Healthcheck ?? found.Healthcheck ?? {})
  return { id: idOf(found), digests: [...digests].sort(), check }
}

/** The defaults are Docker's. */
function checkOf({ Test, Interval, Timeout, StartPeriod, Retries }: Healthcheck): ImageCheck | undefined {
  const [kind, ...words] = Test ?? []
  if ((kind !== 'CMD' && kind !== 'CMD-SHELL') || words.length === 0) return undefined
  const ms = (nanoseconds: number | undefined, otherwise: number): number =>
    nanoseconds && nanoseconds > 0 ? Math.min(86_400_000, Math.max(100, Math.ceil(nanoseconds / 1e6))) : otherwise
  return {
    command: kind === 'CMD' ? words : words.join(' '),
    everyMs: ms(Interval, 30_000),
    timeoutMs: ms(Timeout, 30_000),
    startMs: ms(StartPeriod, 0),
    failures: Retries && Retries > 0 ? Retries : 3,
  }
}
