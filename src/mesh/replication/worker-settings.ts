import { limits } from '../../model/limits.ts'
import type { Member, NodeId } from '../../model/node.ts'
import { decompress } from '../../wire/compression.ts'
import { pull, summariesSchema } from '../../wire/replicating.ts'
import type { Caller } from '../caller.ts'
import type { Presence } from '../presence.ts'
import type { Records } from '../records.ts'
import type { Fetcher } from './fetcher.ts'

/** Workers that merely lag have other rosters too. */
const mostRostersAsked = 8

interface WorkerSettingsParts {
  records: Pick<Records, 'heads'>
  presence: Pick<Presence, 'isQuiet' | 'latest'>
  caller: Caller
  fetcher: Fetcher
}

/**
 * Takes the settings that a lost peer may have given to a worker and to no peer, from the last page of each roster that
 * differs from this node's. It asks for no other record, so an admission that a stolen key has left there stays void.
 */
export function pullWorkerSettings(parts: WorkerSettingsParts, members: Member[]): Promise<void>[] {
  const { records, presence } = parts
  const byDigest = new Map<string, [worker: NodeId, head: number]>()
  for (const { id, role } of members) {
    const beat = role === 'worker' && !presence.isQuiet(id) && presence.latest(id)?.value
    if (beat) byDigest.set(beat.digests.roster, [id, beat.feeds.roster])
  }
  byDigest.delete(records.heads.digests.roster)
  return [...byDigest.values()].slice(0, mostRostersAsked).map(([worker, head]) => pullFrom(parts, worker, head))
}

async function pullFrom({ caller, fetcher }: WorkerSettingsParts, worker: NodeId, head: number): Promise<void> {
  const after = { roster: Math.max(0, head - limits.page), work: Number.MAX_SAFE_INTEGER }
  const { body } = await caller.call(worker, pull, { after, list: 'all' })
  const summaries = body.summaries ? decompress(body.summaries, summariesSchema) : []
  const settings = summaries.filter(({ path }) => path.startsWith('settings/'))
  await fetcher.obtain(worker, settings)
}
