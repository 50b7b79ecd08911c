import { chmodSync, linkSync, lstatSync, realpathSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import type { Launch } from '../../host/runtime.ts'
import { ifPresent } from '../../system/files.ts'
import { runTool } from '../../system/programs.ts'
import { messageOf } from '../../util/errors.ts'
import { volumeDir, workDir } from '../layout.ts'
import type { User } from '../user.ts'
import { resolveInside } from '../work-files.ts'

// An engine follows links in what it mounts, with its own rights. So no workload may be able to change a source
// between its check and the container's start.

/** From a path in the container to what is mounted there read-only. The working folder is read-only from here on. */
export async function fileMountSources(dir: string, launch: Launch, user?: User): Promise<Record<string, string>> {
  const folder = workDir(dir, launch.id)
  // Processes outside every scope share this user.
  if (user) await runTool(['chown', '-hR', '0:0', '--', folder])
  chmodSync(folder, 0o755)
  const root = realpathSync(folder)
  const sources = Object.entries(launch.container?.fileMounts ?? {}).map(([to, from]): [string, string] => {
    const real = ifPresent(() => realpathSync(join(folder, from)))
    if (real && `${real}/`.startsWith(`${root}/`)) return [to, real]
    throw new Error(`its "files" have no ${from} to mount at ${to}. Add it, or check that .berthignore keeps it`)
  })
  return Object.fromEntries(sources)
}

/** Where the file that a volume's mount names is linked for the engine. */
export function linkPath(stagingPrefix: string, index: number): string {
  return `${stagingPrefix}.${index}`
}

/** A hard link stays that file, whatever is renamed in the volume. A folder cannot have one. */
export async function linkVolumeFiles(
  dir: string,
  { volumeMounts = [] }: Launch,
  stagingPrefix: string,
): Promise<void> {
  for (const [index, { name, path }] of volumeMounts.entries()) {
    if (path === undefined) continue
    const link = linkPath(stagingPrefix, index)
    try {
      const parent = await resolveInside(volumeDir(dir, name), dirname(path))
      try {
        linkSync(join(parent.path, basename(path)), link)
      } finally {
        await parent.close()
      }
      if (!lstatSync(link).isFile()) throw new Error('it is a link or a device')
    } catch (error) {
      const remedy = 'Put one there with "seed" or "berth volume import"'
      throw new Error(`the volume ${name} has no plain file ${path} to mount (${messageOf(error)}). ${remedy}`)
    }
  }
}
