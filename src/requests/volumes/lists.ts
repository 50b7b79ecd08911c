import type { Caller } from '../../mesh/caller.ts'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Member, NodeId } from '../../model/node.ts'
import type { VolumeList, VolumeView } from '../../model/transfers.ts'
import type { Move } from '../../model/volume-move.ts'
import { within } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { didYouMean } from '../../util/nearest.ts'
import { listVolumes } from '../../wire/streams.ts'
import type { Queries } from '../queries/queries.ts'

export interface VolumeListComponents {
  env: Environment
  dialer: Dialer
  caller: Caller
  queries: Queries
}

/** The volumes of each host that has answered. */
export type VolumesByHost = Map<NodeId, { volumes: Omit<VolumeView, 'node'>[]; moves?: Move[] }>

const hostsAtOnce = 64
/** A call on a busy link may last minutes, and one such host must not cost the user the list of all the others. */
export const listWaitMs = 20_000

/** Resolves once all of the hosts have answered or failed, or after `waitMs`. */
export async function askForVolumes(
  { env, queries, dialer, caller }: VolumeListComponents,
  hosts: Member[],
  waitMs: number,
): Promise<VolumesByHost> {
  const answers: VolumesByHost = new Map()
  // Only a peer knows who is offline, and each try to reach such a node would take seconds.
  const online = new Set((await queries.nodes()).flatMap(({ id, online }) => (online ? id : [])))
  const queue = hosts.filter(({ id }) => online.has(id)).reverse()
  const work = async (): Promise<void> => {
    for (let host = queue.pop(); host; host = queue.pop()) {
      try {
        await dialer.reach(host.id)
        answers.set(host.id, (await caller.call(host.id, listVolumes, {})).body)
      } catch (error) {
        if (!(error instanceof BerthError)) throw error
      }
    }
  }
  await within(env.clock, waitMs, Promise.all(Array.from({ length: hostsAtOnce }, work)))
  queue.length = 0
  return new Map(answers)
}

export function asVolumeList(roster: Roster, answers: VolumesByHost): VolumeList {
  const volumes = [...answers].flatMap(([id, own]) => own.volumes.map((one) => ({ ...one, node: roster.nameOf(id) })))
  return {
    volumes: volumes.sort((a, b) => a.name.localeCompare(b.name, 'en') || a.node.localeCompare(b.node, 'en')),
    silent: roster.hosts.flatMap(({ id, name }) => (answers.has(id) ? [] : name)).sort(),
  }
}

export function noSuchVolume(name: string, where: string, others: string[] = []): BerthError {
  return new BerthError('not-found', `${where} no volume "${name}".${didYouMean(name, others)} See: berth volume list`)
}

/** Data is at stake, so this never guesses which of several is meant. `flag` is how the user says which. */
export function onlyHolder({ volumes, silent }: VolumeList, name: string, flag = '--node'): string {
  const holders = volumes.flatMap((volume) => (volume.name === name ? volume.node : []))
  const remedy = `Say which with ${flag}`
  if (holders.length > 1)
    throw new BerthError('invalid', `${holders.join(', ')} each have a volume "${name}". ${remedy}`)
  if (silent.length > 0) {
    const why = `${silent.join(', ')} did not answer, and may have a volume "${name}"`
    throw new BerthError('unavailable', `${why}. ${remedy}`)
  }
  if (holders[0]) return holders[0]
  const others = volumes.map((volume) => volume.name).filter((other) => other !== name)
  throw noSuchVolume(name, 'there is', others)
}

/** Without the old copies, and those that are still arriving. */
export function withoutCopies({ volumes, silent }: VolumeList): VolumeList {
  return { volumes: volumes.filter(({ state }) => state === undefined || state === 'leaving'), silent }
}
