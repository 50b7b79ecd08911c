import type { Presence } from '../mesh/presence.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Starts } from '../mesh/starts.ts'
import type { NodeId } from '../model/node.ts'
import { within } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'

export interface PeerOffersComponents {
  env: Environment
  roster: Roster
  presence: Presence
  replication: Replication
  starts: Starts
}

/**
 * For records that this node has synced. Resolves with the peers that have stored them within `waitMs`, this one
 * included if it is a peer. If that leaves none, it waits up to `moreMs` longer.
 */
export async function offerToPeers(
  { env, roster, presence, replication, starts }: PeerOffersComponents,
  sealed: Uint8Array[],
  waitMs: number,
  moreMs = 0,
): Promise<Set<NodeId>> {
  const self = roster.thisNode.id
  const stored = new Set(roster.self?.role === 'peer' ? [self] : [])
  const offers = roster.peers
    .filter(({ id }) => id !== self && presence.isOnline(id))
    .map(async ({ id }) => {
      await starts.giveWay()
      if (await replication.offerTo(id, sealed)) stored.add(id)
    })
  await within(env.clock, waitMs, Promise.all(offers))
  if (stored.size === 0) await within(env.clock, moreMs, Promise.all(offers))
  return stored
}
