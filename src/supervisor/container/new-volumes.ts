import { chmodSync, existsSync, renameSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import type { Launch } from '../../host/runtime.ts'
import { listFolder } from '../../system/files.ts'
import { messageOf } from '../../util/errors.ts'
import { makeOwned, volumeDir, volumesDir, workDir } from '../layout.ts'
import type { Setup } from '../protocol.ts'
import { checkImage } from './engine.ts'
import { type EngineCommand, removeContainerFiles } from './files.ts'
import { containerWorkDir, mountFlag } from './flags.ts'

/** The container that fills volumes is never started, and could run nothing if it were. */
const noProgram = '/berth/no-program'

/** How the paths of a run's unfinished volumes begin. */
export const stagingPrefix = (dir: string, mark: string): string => join(volumesDir(dir), `.new-${mark}-`)

/** Not those of which a single file is mounted: the image has nothing to fill them with. */
export function newVolumesOf(dir: string, { volumes, volumeMounts }: Launch): string[] {
  const isWhole = (name: string): boolean => volumeMounts?.find((mount) => mount.name === name)?.path === undefined
  return Object.keys(volumes).filter((name) => isWhole(name) && !existsSync(volumeDir(dir, name)))
}

/**
 * Makes the run's new volumes, each with what the image has at its path. The engine does the copying, as for a volume
 * of its own, so owners are right also in a user namespace. A volume gets its name only once it is complete.
 */
export async function fillNewVolumes(
  { dir, mark, launch, setup }: { dir: string; mark: string; launch: Launch; setup: Setup },
  engine: EngineCommand,
): Promise<void> {
  const names = newVolumesOf(dir, launch)
  if (names.length === 0) return
  const staged = (name: string): string => `${stagingPrefix(dir, mark)}${name}`
  const mounts = names.map((name) => {
    makeOwned(staged(name), setup.user)
    // This stays where the image has no such folder, since it may run as any user.
    chmodSync(staged(name), 0o777)
    const options = ['type=none', 'o=bind', `device=${staged(name)}`].map((option) => `volume-opt=${option}`)
    return mountFlag('type=volume', `target=${launch.volumes[name]}`, ...options)
  })
  // The working folder shows whose container this is, should it be left behind.
  mounts.push(mountFlag('type=bind', `source=${workDir(dir, launch.id)}`, `target=${containerWorkDir}`))
  const flags = [`--name=${mark}`, '--pull=never', '--no-healthcheck', `--entrypoint=${noProgram}`, ...mounts]
  await engine(['create', ...flags, ...setup.runFlags, checkImage(launch.image ?? '')])
  // Docker has copied by now. podman does so when it sets the container up, before it looks for the program.
  if (await isPodman(engine)) {
    await engine(['init', mark]).catch((error: unknown) => {
      if (!messageOf(error).includes(noProgram)) throw error
    })
  }
  await engine(['rm', '--force', '--volumes', mark])
  // Another run may have made one meanwhile, and be using it.
  for (const name of newVolumesOf(dir, launch)) if (names.includes(name)) renameSync(staged(name), volumeDir(dir, name))
  await removeStaged(stagingPrefix(dir, mark), engine, setup.runFlags)
}

/** By what it can do, since podman may be installed under Docker's name, and Docker's `init` is another command. */
async function isPodman(engine: EngineCommand): Promise<boolean> {
  return (await engine(['create', '--help'])).includes('--image-volume')
}

export async function removeStaged(prefix: string, engine: EngineCommand, runFlags: string[]): Promise<void> {
  const left = listFolder(dirname(prefix)).filter((name) => name.startsWith(basename(prefix)))
  for (const name of left) await removeContainerFiles(join(dirname(prefix), name), engine, runFlags)
}
