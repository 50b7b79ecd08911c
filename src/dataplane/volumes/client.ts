import { addAbortSignal } from 'node:stream'
import type { Streams } from '../../mesh/streams.ts'
import { requireFeature } from '../../model/features.ts'
import { isHost, type Member, requireTrusted } from '../../model/node.ts'
import type {
  VolumeDeletion,
  VolumeExportEvent,
  VolumeImport,
  VolumeList,
  VolumeMoveEvent,
} from '../../model/transfers.ts'
import {
  askForVolumes,
  asVolumeList,
  listWaitMs,
  noSuchVolume,
  onlyHolder,
  withoutCopies,
} from '../../requests/volumes/lists.ts'
import { type MoveComponents, type MoveRequest, VolumeMover } from '../../requests/volumes/move.ts'
import { workloadsOn } from '../../requests/volumes/plan.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { deleteVolume } from '../../wire/streams.ts'
import { exportVolume, importVolume } from '../../wire/volumes.ts'
import { eventStream } from '../event-stream.ts'
import { VolumeStream } from './stream.ts'

// The side of the node that a user asks.

export interface VolumeClientParts extends MoveComponents {
  streams: Streams
}

export interface VolumeTarget {
  name: string
  node?: string
  user?: string
}

/** Asks every host. */
export async function listMeshVolumes(parts: VolumeClientParts): Promise<VolumeList> {
  const { authorizer, roster } = parts
  requireTrusted(authorizer.self, 'list volumes')
  return asVolumeList(roster, await askForVolumes(parts, roster.hosts, listWaitMs))
}

export function moveMeshVolume(
  parts: VolumeClientParts,
  request: MoveRequest,
  disconnected: AbortSignal,
): AsyncIterable<VolumeMoveEvent> {
  return eventStream<VolumeMoveEvent>(parts.env, disconnected, (emit, signal) =>
    new VolumeMover(parts, request.user, emit, signal).move(request),
  )
}

export async function exportMeshVolume(
  parts: VolumeClientParts,
  { name, node, user }: VolumeTarget,
  disconnected: AbortSignal,
): Promise<AsyncIterable<VolumeExportEvent>> {
  requireTrusted(parts.authorizer.self, 'export a volume')
  const host = await reach(parts, node ?? onlyHolder(withoutCopies(await listMeshVolumes(parts)), name), 'exporting')
  const { answer, stream } = await parts.streams.open(host.id, exportVolume, { name, user })
  return eventStream<VolumeExportEvent>(parts.env, disconnected, async (emit, signal) => {
    const source = new VolumeStream(addAbortSignal(signal, stream))
    if (answer.usedBy.length > 0) {
      const risk = `The files of a database may not fit together. To rule that out: berth suspend ${answer.usedBy[0]} --wait`
      await emit({ type: 'note', message: `"${name}" is in use by ${answer.usedBy.join(', ')}. ${risk}` })
    }
    for await (const bytes of source.archive())
      await emit({ type: 'data', data: Buffer.from(bytes).toString('base64') })
    await emit({ type: 'end' })
  })
}

export async function importMeshVolume(
  parts: VolumeClientParts,
  { name, node, user, replace = false }: VolumeTarget & { replace?: boolean },
  bytes: AsyncIterable<Uint8Array>,
): Promise<VolumeImport> {
  requireTrusted(parts.authorizer.self, 'import a volume')
  const host = await reach(parts, node ?? (await hostFor(parts, name)), 'importing')
  const { stream } = await parts.streams.open(host.id, importVolume, { name, replace, user })
  const target = new VolumeStream(stream)
  let isSent = false
  async function* all(): AsyncGenerator<Uint8Array> {
    yield* bytes
    isSent = true
  }
  try {
    // The host may refuse it long before its end.
    const [sizeBytes] = await Promise.all([target.sendArchive(all()), target.next()])
    return { name, node: host.name, sizeBytes }
  } catch (error) {
    if (!(error instanceof BerthError)) throw error
    if (!isSent || !hasCode(error, 'unreachable')) {
      throw new BerthError(error.code, `nothing was imported on ${host.name}: ${error.message}`)
    }
    const outcome = `the volume is either as it was or all of the archive. Import it again, with --replace`
    throw new BerthError('outcome-unknown', `the link to ${host.name} broke before it answered, so ${outcome}`)
  } finally {
    stream.destroy()
  }
}

/** The host that has the volume, or else the one whose workloads name it, or else the only one. */
async function hostFor(parts: VolumeClientParts, name: string): Promise<string> {
  const { hosts } = parts.roster
  const list = withoutCopies(await listMeshVolumes(parts))
  if (list.silent.length > 0 || list.volumes.some((volume) => volume.name === name)) return onlyHolder(list, name)
  const named: Member[] = []
  for (const host of hosts) {
    const workloads = await workloadsOn(parts, host)
    if (workloads.some(({ template }) => Object.hasOwn(template.spec.volumes ?? {}, name))) named.push(host)
  }
  const [only, another] = named.length > 0 ? named : hosts
  if (only && !another) return only.name
  throw new BerthError('invalid', `there is no volume "${name}" yet. Say on which host to make it with --node`)
}

async function reach({ roster, directory, dialer }: VolumeClientParts, node: string, doing: string): Promise<Member> {
  const host = roster.find(node)
  if (!isHost(host)) throw new BerthError('invalid', `${host.name} runs nothing, and has no volumes`)
  requireFeature('apps', [host], (id) => directory.facts(id), `${doing} a volume`)
  await dialer.reach(host.id)
  return host
}

export async function deleteMeshVolume(parts: VolumeClientParts, request: VolumeTarget): Promise<VolumeDeletion> {
  const { authorizer, roster, dialer, caller } = parts
  const { name, user } = request
  requireTrusted(authorizer.self, 'delete a volume')
  const host = roster.find(request.node ?? onlyHolder(await listMeshVolumes(parts), name))
  if (!roster.hosts.some(({ id }) => id === host.id)) throw noSuchVolume(name, `${host.name} runs nothing, and has`)
  await dialer.reach(host.id)
  return { name, node: host.name, ...(await caller.call(host.id, deleteVolume, { name, user })).body }
}
