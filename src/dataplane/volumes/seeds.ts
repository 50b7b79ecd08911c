import { existsSync } from 'node:fs'
import type { VariableProvider } from '../../host/assignment.ts'
import type { Host } from '../../host/host.ts'
import { subjectOf } from '../../host/instance.ts'
import type { FileCache } from '../../host/runtime.ts'
import { runtimeOf, volumeMountsOf } from '../../model/template.ts'
import type { Store } from '../../store/store.ts'
import { runTool } from '../../system/programs.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import { unpackArchive } from '../archive/unpack.ts'
import { diskFailure } from '../archive/write-chunks.ts'
import type { FolderParts, VolumeFolders } from './folders.ts'

export interface SeedParts extends FolderParts {
  store: Store
  blobs: BlobStore
}

/** Delays a start while one of its volumes is being changed, and fills those that have a `seed` and do not exist. */
export function prepareVolumes(
  { store, blobs, runtime }: SeedParts,
  { volumes }: Host,
  folders: VolumeFolders,
  fetch: FileCache['fetch'],
): VariableProvider {
  return async (instance, { workload, template: { spec } }, signal) => {
    const fill = async (name: string, seed: string, folder: string): Promise<void> => {
      await unpackArchive(blobs.open(seed), folder, runtime.workloadUser())
      // An image may run as any user, and change to another. The folder above keeps this machine's other users out.
      await runTool(
        runtimeOf(spec) === 'container' ? ['chmod', '-R', 'a+rwX', '--', folder] : ['chmod', '700', '--', folder],
      )
      await folders.syncFiles()
      // The supervisor may have made it meanwhile for an instance with no seed. Whether `mv` then fails depends on its release.
      await runTool(['mv', '--no-clobber', '--no-target-directory', '--', folder, folders.path(name)]).catch(
        (error: unknown) => {
          if (!folders.exists(name)) throw error
        },
      )
      if (existsSync(folder)) return
      await folders.syncNames()
      await store.commitEventually((tx) =>
        tx.log({ type: 'volume.seeded', ...subjectOf(instance), volume: name, seed }),
      )
    }
    const seeds = new Map(volumeMountsOf(spec).flatMap(({ name, seed }) => (seed ? [[name, seed]] : [])))
    for (const name of Object.keys(spec.volumes ?? {})) {
      const seed = seeds.get(name)
      for (;;) {
        while (volumes.busy.has(name)) await volumes.busy.get(name)?.catch(() => undefined)
        await folders.finishImport(name)
        if (volumes.busy.has(name)) continue
        if (!seed || folders.exists(name)) break
        await volumes.occupy(name, async () => {
          await fetch(seed, signal, workload.sealed)
          await folders
            .withScratch((folder) => fill(name, seed, folder))
            .catch((error: unknown) => Promise.reject(diskFailure(`fill the volume "${name}"`, error)))
        })
        break
      }
    }
    return {}
  }
}
