import type { VariableProvider } from '../../host/assignment.ts'
import type { Host } from '../../host/host.ts'
import type { FileCache } from '../../host/runtime.ts'
import { serveMoves } from '../../host/volumes/server.ts'
import { actorOf } from '../../mesh/actor.ts'
import type { Server } from '../../mesh/server.ts'
import { timing } from '../../model/limits.ts'
import { type Actor, requireTrusted } from '../../model/node.ts'
import { noSuchVolume } from '../../requests/volumes/lists.ts'
import * as disk from '../../supervisor/volumes.ts'
import { within } from '../../util/clock.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { deleteVolume } from '../../wire/streams.ts'
import { diskFailure } from '../archive/write-chunks.ts'
import { serveExports, serveImports, type VolumeArchiveParts, workloadsUsing } from './archives.ts'
import type { VolumeClientParts } from './client.ts'
import { StateFolderVolumes, serveVolumeCopies, type VolumeCopyParts } from './copy.ts'
import { VolumeFolders } from './folders.ts'
import { prepareVolumes, type SeedParts } from './seeds.ts'

export type VolumeParts = VolumeArchiveParts & VolumeClientParts & VolumeCopyParts & SeedParts & { server: Server }

/** Serves this host's volumes. The provider that it returns has them ready before each start. */
export function serveVolumes(parts: VolumeParts, host: Host, fetch: FileCache['fetch']): VariableProvider {
  const folders = new VolumeFolders(parts)
  folders.recover((move) => host.volumes.moves.get(move) !== undefined)
  serveMoves({ ...parts, host, disk: new StateFolderVolumes(parts, folders) })
  serveVolumeCopies(parts, host, folders)
  serveExports(parts, host, folders)
  serveImports(parts, host, folders)
  serveDeletions(parts, host)
  return prepareVolumes(parts, host, folders, fetch)
}

function serveDeletions({ env, dir, server, store, roster, runtime }: VolumeParts, host: Host): void {
  const { volumes } = host
  const deleting = new Map<string, Promise<void>>()
  const remove = async (name: string, actor: Actor): Promise<void> => {
    store.commit((tx) => tx.log({ type: 'volume.deleted', volume: name, actor }))
    await store.synced()
    if (disk.findVolume(dir, name)) await disk.deleteVolume(dir, name, (path) => runtime.removeFiles(path))
    // Last, so that a crash cannot leave an old copy that may be used.
    if (volumes.oldCopies.get(name)) await store.commitEventually((tx) => volumes.oldCopies.delete(tx, name))
  }
  server.serve(deleteVolume, async ({ from, body: { name, user } }) => {
    requireTrusted(from, 'delete a volume')
    const users = workloadsUsing(host, name)
    if (users.length > 0) {
      const remedy = `Stop that first: berth delete ${users[0]} --wait`
      throw new BerthError('conflict', `the volume "${name}" is in use by ${users.join(', ')}. ${remedy}`)
    }
    let deletion = deleting.get(name)
    if (!deletion) {
      if (volumes.moveOf(name)) throw new BerthError('conflict', `${volumes.explain(name)}`)
      if (volumes.busy.has(name)) throw new BerthError('busy', `the volume "${name}" is being changed. Try again`)
      if (!disk.findVolume(dir, name) && !volumes.oldCopies.get(name)) throw noSuchVolume(name, 'it has')
      deletion = volumes
        .occupy(name, () => remove(name, actorOf(roster, from, user)))
        .catch((error: unknown) => {
          env.diagnostics.warn({ volume: name }, `a volume could not be deleted: ${messageOf(error)}`)
          throw diskFailure(`delete the volume "${name}"`, error)
        })
        .finally(() => deleting.delete(name))
      deleting.set(name, deletion)
    }
    const ended = deletion.then(() => true)
    return { done: (await within(env.clock, timing.hostAnswerMs, ended)) ?? false }
  })
}
