import { existsSync, lstatSync } from 'node:fs'
import { plainPath, removeTree } from '../../system/programs.ts'
import { messageOf } from '../../util/errors.ts'
import type { EngineCommand } from './engine.ts'
import { mountFlag } from './flags.ts'

export type { EngineCommand }

/** It holds no file. A workload's image may have no program that deletes, so the host lends its own. */
const emptyImage = 'localhost/berth-empty:1'
const hostPrograms = ['/usr', '/bin', '/lib', '/lib64']
const target = '/berth/remove'

/**
 * Deletes a folder that a container could write to. What it wrote as another user is beyond a daemon that is not
 * root, but not beyond the engine.
 */
export async function removeContainerFiles(path: string, engine: EngineCommand, runFlags: string[]): Promise<void> {
  try {
    return await removeTree(path)
  } catch (error) {
    if (process.geteuid?.() === 0 || !lstatSync(path, { throwIfNoEntry: false })?.isDirectory()) throw error
  }
  // Only rootless podman has `unshare`.
  const fault = await engine(['unshare', 'rm', '-rf', '--', path])
    .catch(() => emptyInContainer(path, engine, runFlags))
    .then(() => undefined, messageOf)
  await removeTree(path).catch((error: unknown) => {
    if (fault === undefined) throw error
    throw new Error(`${messageOf(error)}. The container engine could not remove it either: ${fault}`)
  })
}

async function emptyInContainer(path: string, engine: EngineCommand, runFlags: string[]): Promise<void> {
  const mount = mountFlag('type=bind', `source=${path}`, `target=${target}`)
  const find = await hostProgramsFlags('find', engine, runFlags)
  await engine(['run', mount, ...find, target, '-xdev', '-mindepth', '1', '-delete'])
}

/** An image, and the flags with which a container of it can run the host's programs. */
export async function lendHostPrograms(engine: EngineCommand): Promise<{ image: string; mounts: string[] }> {
  await engine(['image', 'inspect', '--format={{.Id}}', emptyImage]).catch(() =>
    engine(['import', '/dev/null', emptyImage]),
  )
  const lent = hostPrograms.filter((folder) => existsSync(folder))
  const mounts = lent.map((folder) => mountFlag('type=bind', `source=${folder}`, `target=${folder}`, 'readonly'))
  return { image: emptyImage, mounts }
}

/** What follows `run` for a container in which a program of the host's runs as root. Its arguments come next. */
export async function hostProgramsFlags(program: string, engine: EngineCommand, runFlags: string[]): Promise<string[]> {
  const { mounts } = await lendHostPrograms(engine)
  return [
    ...['--rm', '--pull=never', '--log-driver=none', ...runFlags],
    ...(runFlags.some((flag) => /^--net(work)?(=|$)/.test(flag)) ? [] : ['--network=none']),
    ...['--user=0:0', '--cap-add=DAC_OVERRIDE', '--cap-add=FOWNER', '--security-opt=label=disable'],
    ...mounts,
    ...[`--env=PATH=${plainPath}`, `--entrypoint=${program}`, emptyImage],
  ]
}
