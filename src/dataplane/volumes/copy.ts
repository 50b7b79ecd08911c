import { existsSync } from 'node:fs'
import { addAbortSignal } from 'node:stream'
import type { Host } from '../../host/host.ts'
import { usersOf } from '../../host/volumes/source.ts'
import type { VolumeDisk } from '../../host/volumes/steps.ts'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Streams } from '../../mesh/streams.ts'
import { type Move, volumesOf } from '../../model/volume-move.ts'
import { isAtRest } from '../../protocol/handover.ts'
import { runOnVolumes, type VolumeTools } from '../../supervisor/volume-tools.ts'
import { listVolumes, type Volume } from '../../supervisor/volumes.ts'
import { BerthError } from '../../util/errors.ts'
import { fetchVolume } from '../../wire/volumes.ts'
import { diskFailure } from '../archive/write-chunks.ts'
import type { FolderParts, VolumeFolders } from './folders.ts'
import { VolumeStream } from './stream.ts'
import { digestOf, packVolume, unpackVolume } from './tar.ts'

export interface VolumeCopyParts extends FolderParts {
  roster: Roster
  dialer: Dialer
  streams: Streams
}

/** Sends a frozen volume to the target of its move, and to nobody else. */
export function serveVolumeCopies({ streams, runtime }: VolumeCopyParts, host: Host, folders: VolumeFolders): void {
  streams.serve(fetchVolume, async ({ from, body: { name, owners, ...body } }) => {
    const { move, phase } = host.volumes.moves.get(body.move) ?? {}
    if (move?.to !== from.id || !volumesOf(move).includes(name)) {
      throw new BerthError('forbidden', `it is not moving a volume "${name}" to ${from.name}`)
    }
    if (!isAtRest(phase, usersOf({ host }, move).length)) throw new BerthError('conflict', 'the volume is not at rest')
    if (!folders.exists(name)) return { answer: {}, carry: async (stream) => void stream.end() }
    const tools = await runtime.volumeTools()
    return {
      answer: { user: tools.user },
      carry(stream) {
        const target = new VolumeStream(stream)
        return target.answer(async () => {
          await target.sendArchive(packVolume(tools, folders.path(name)))
          // Read anew, so that it also shows a change that something outside Berth made meanwhile.
          const sha256 = await digestOf(tools, folders.path(name), owners, () => !stream.destroyed)
          await target.send({ t: 'digest', sha256 })
        })
      },
    }
  })
}

/** The volumes in the state folder, as a move needs them. */
export class StateFolderVolumes implements VolumeDisk {
  constructor(
    private readonly parts: VolumeCopyParts,
    private readonly folders: VolumeFolders,
  ) {}

  list(): Promise<Volume[]> {
    return listVolumes(this.parts.dir)
  }

  exists(name: string): boolean {
    return this.folders.exists(name)
  }

  copy(move: Move, name: string, signal: AbortSignal, onProgress: (bytes: number) => void): Promise<string> {
    return this.fetch(move, name, signal, onProgress).catch((error: unknown) => {
      const { code, message } = diskFailure('store it', error)
      throw new BerthError(code === 'invalid' ? 'conflict' : code, `copying "${name}" failed: ${message}`)
    })
  }

  async install(move: Move, name: string, { aside, hasData }: { aside?: string; hasData: boolean }): Promise<void> {
    const { folders } = this
    const copy = folders.copyPath(move.id, name)
    const needsRoom = aside !== undefined && !folders.exists(aside)
    if (hasData && !existsSync(copy) && (needsRoom || !folders.exists(name))) {
      throw new BerthError('damaged', `its checked copy of "${name}" is gone from ${copy}. Put it back`)
    }
    try {
      if (needsRoom) await folders.rename(folders.path(name), folders.path(aside))
      if (existsSync(copy)) await folders.rename(copy, folders.path(name))
      // A daemon that was killed may have renamed it, and not synced that.
      else if (hasData || aside) await folders.syncNames()
    } catch (error) {
      throw diskFailure(`put the volume "${name}" in place`, error)
    }
  }

  async discard(move: Move): Promise<void> {
    for (const name of volumesOf(move)) await this.parts.runtime.removeFiles(this.folders.copyPath(move.id, name))
  }

  private async fetch(
    move: Move,
    name: string,
    signal: AbortSignal,
    onProgress: (bytes: number) => void,
  ): Promise<string> {
    const { folders } = this
    const { runtime, dialer, streams, roster } = this.parts
    const tools = await runtime.volumeTools()
    const ofProcesses = move.volumes.some((volume) => volume.name === name && volume.ofProcesses)
    if (!tools.setsOwners && !ofProcesses && move.workloads.length > 0) {
      throw new BerthError('conflict', "its container engine does not answer, so it cannot keep the files' owners")
    }
    await runtime.removeFiles(folders.copyPath(move.id, name))
    await dialer.reach(move.from)
    const { answer, stream } = await streams.open(move.from, fetchVolume, {
      move: move.id,
      name,
      owners: tools.setsOwners,
    })
    const { user } = answer
    try {
      if (user === undefined) return ''
      const source = new VolumeStream(addAbortSignal(signal, stream))
      return await folders.withScratch(async (folder) => {
        await unpackVolume(tools, folder, source.archive(onProgress))
        const digest = await digestOf(tools, folder, tools.setsOwners, () => !signal.aborted)
        const theirs = await source.next()
        if (theirs.t !== 'digest' || theirs.sha256 !== digest) {
          const remedy =
            'See that nothing else writes to it there, and that both file systems keep owners, modes and links'
          throw new BerthError(
            'damaged',
            `the copy is not the same as the volume on ${roster.nameOf(move.from)}. ${remedy}`,
          )
        }
        if (ofProcesses) await giveToOwnUser(tools, folder, user)
        await folders.syncFiles()
        await folders.rename(folder, folders.copyPath(move.id, name))
        return digest
      })
    } finally {
      stream.destroy()
    }
  }
}

/** Each host runs processes as a user of its own choice. */
async function giveToOwnUser(tools: VolumeTools, folder: string, former: string): Promise<void> {
  if (!tools.setsOwners) return
  const [[oldUid, oldGid], [uid, gid]] = [former.split(':'), tools.user.split(':')]
  const chown = ['chown', '--recursive', '--no-dereference']
  if (oldUid !== uid) await runOnVolumes(tools, [...chown, `--from=+${oldUid}`, `+${uid}`, '--', folder])
  if (oldGid !== gid) await runOnVolumes(tools, [...chown, `--from=:+${oldGid}`, `:+${gid}`, '--', folder])
}
