import type { Host } from '../../host/host.ts'
import { requireFree } from '../../host/volumes/steps.ts'
import { actorOf } from '../../mesh/actor.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Streams } from '../../mesh/streams.ts'
import { requireTrusted } from '../../model/node.ts'
import { noSuchVolume } from '../../requests/volumes/lists.ts'
import type { Store } from '../../store/store.ts'
import { runOnVolumes } from '../../supervisor/volume-tools.ts'
import { BerthError } from '../../util/errors.ts'
import { exportVolume, importVolume } from '../../wire/volumes.ts'
import type { FolderParts, VolumeFolders } from './folders.ts'
import { VolumeStream } from './stream.ts'
import { packVolume, unpackVolume } from './tar.ts'

export interface VolumeArchiveParts extends FolderParts {
  store: Store
  roster: Roster
  streams: Streams
}

export function workloadsUsing(host: Host, name: string): string[] {
  return [
    ...new Set(
      host
        .volumeUsers()(name)
        .map(({ workload }) => workload),
    ),
  ]
}

/** The host's side of `volume export`. */
export function serveExports(parts: VolumeArchiveParts, host: Host, folders: VolumeFolders): void {
  const { streams, store, roster, runtime } = parts
  streams.serve(exportVolume, async ({ from, body: { name, user } }) => {
    requireTrusted(from, 'export a volume')
    const tools = await runtime.volumeTools()
    if (!folders.exists(name)) throw noSuchVolume(name, 'it has')
    store.commit((tx) => tx.log({ type: 'volume.exported', volume: name, actor: actorOf(roster, from, user) }))
    return {
      answer: { usedBy: workloadsUsing(host, name) },
      carry(stream) {
        const reader = new VolumeStream(stream)
        return reader.answer(() => reader.sendArchive(packVolume(tools, folders.path(name))))
      },
    }
  })
}

/** The host's side of `volume import`. */
export function serveImports(parts: VolumeArchiveParts, host: Host, folders: VolumeFolders): void {
  const { streams, store, roster, runtime } = parts
  const requireReplaceable = (name: string, replace: boolean): void => {
    requireFree({ host }, name)
    const why = host.volumes.explain(name)
    const remedy = `To use the name here again: berth volume delete ${name} --node ${roster.thisNode.name}`
    if (why) throw new BerthError('conflict', `${why}, and this is its old copy. ${remedy}`)
    const users = workloadsUsing(host, name)
    if (users.length > 0) {
      const use = `the volume "${name}" is in use by ${users.join(', ')}`
      throw new BerthError('conflict', `${use}. Stop that first: berth suspend ${users[0]} --wait`)
    }
    if (replace || !folders.exists(name)) return
    throw new BerthError('conflict', `it has a volume "${name}". To lose what that holds, add --replace`)
  }
  streams.serve(importVolume, async ({ from, body: { name, replace, user } }) => {
    requireTrusted(from, 'import a volume')
    store.requireRoom()
    requireReplaceable(name, replace)
    const tools = await runtime.volumeTools()
    const fill = async (sender: VolumeStream, folder: string): Promise<void> => {
      if (!(await unpackVolume(tools, folder, sender.archive()))) {
        // As a new volume has them, since a container may run as any user.
        await runOnVolumes(tools, ['chown', tools.user.replace(/\d+/g, '+$&'), '--', folder])
        await runOnVolumes(tools, ['chmod', '777', '--', folder])
      }
      await folders.syncFiles()
      requireReplaceable(name, replace)
      const entry = { volume: name, replaced: folders.exists(name), actor: actorOf(roster, from, user) }
      await host.volumes.occupy(name, async () => {
        store.commit((tx) => tx.log({ type: 'volume.imported', ...entry }))
        await store.synced()
        await folders.replace(name, folder)
      })
    }
    return {
      answer: {},
      async carry(stream) {
        const sender = new VolumeStream(stream)
        await sender.answer(async () => {
          await folders.withScratch((folder) => fill(sender, folder))
          await sender.send({ t: 'end' })
        })
        await sender.drain()
      },
    }
  })
}
