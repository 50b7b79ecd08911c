import { mkdirSync, rmSync } from 'node:fs'
import { dirname, join, posix } from 'node:path'
import { parseArgs } from 'node:util'
import type { Launch } from '../../host/runtime.ts'
import { readIfPresent, replaceFileSync } from '../../system/files.ts'
import { messageOf } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { fileName, supervisorDir } from '../layout.ts'
import { type Engine, parseObject, type Setup } from '../protocol.ts'
import { runEngine } from './engine.ts'
import { containerWorkDir } from './flags.ts'
import { mountTargetsOf } from './options.ts'

// Each VOLUME of an image is a volume of the engine's, named after the instance so that its next run finds it.

interface Listing {
  engine: Engine
  names: string[]
}

const listingPath = (dir: string, id: string): string => join(supervisorDir(dir), 'image-volumes', fileName(id))
const normal = (path: string): string => posix.resolve('/', path)

/** Where an engine's flags mount something. */
function mountTargetsIn(runFlags: string[]): string[] {
  const list = { type: 'string', multiple: true } as const
  const options = { volume: { ...list, short: 'v' }, mount: list, tmpfs: list }
  const { values } = parseArgs({ args: runFlags, options, strict: false })
  const given = (flag: keyof typeof options): string[] =>
    [values[flag] ?? []].flat().map((value) => String(value).replace(/^=/, ''))
  return [
    ...given('volume').map((value) => value.split(':').slice(0, 2).at(-1)),
    ...given('tmpfs').map((value) => value.split(':')[0]),
    ...given('mount').map((value) => /(?:^|,)(?:target|dst|destination)=([^,]*)/.exec(value)?.[1]),
  ].flatMap((path) => path ?? [])
}

/** The volumes' names by their paths, but for the paths at which something else is mounted. */
export function imageVolumesOf(declared: string[], launch: Launch, { runFlags }: Setup): Record<string, string> {
  const ofOperator = mountTargetsIn(runFlags)
  const ofWorkload = [containerWorkDir, ...mountTargetsOf(launch)]
  const taken = new Set([...ofWorkload, ...ofOperator].map(normal))
  const paths = declared.map(normal).filter((path) => !taken.has(path))
  return Object.fromEntries(paths.map((path) => [path, `berth-${launch.id}-${sha256(path).slice(0, 12)}`]))
}

/** Call it before the engine makes them, so that any later supervisor can remove them. */
export function recordImageVolumes(dir: string, id: string, listing: Listing): void {
  const path = listingPath(dir, id)
  const text = JSON.stringify(listing)
  if (listing.names.length === 0 || readIfPresent(path) === text) return
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 })
  replaceFileSync(path, text)
}

export async function removeImageVolumes(dir: string, id: string): Promise<void> {
  const path = listingPath(dir, id)
  const text = readIfPresent(path)
  if (text === undefined) return
  const listing = parseObject(text) as Listing | undefined
  for (const name of listing?.names ?? []) {
    await runEngine((listing as Listing).engine, ['volume', 'rm', name], { timeoutMs: 600_000 }).catch(
      (error: unknown) => {
        if (!/no such volume/i.test(messageOf(error))) throw error
      },
    )
  }
  rmSync(path, { force: true })
}
