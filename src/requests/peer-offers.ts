import type { Presence } from '../mesh/presence.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import type { Store } from '../store/store.ts'
import { within } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'

interface PeerOffersComponents {
  env: Environment
  id: NodeId
  store: Store
  roster: Roster
  presence: Presence
  replication: Replication
}

/** For records that this peer has committed. Resolves with the peers that have stored them within `waitMs`, and this one. */
export async function offerToPeers(
  { env, id: self, store, roster, presence, replication }: PeerOffersComponents,
  sealed: Uint8Array[],
  waitMs: number,
): Promise<Set<NodeId>> {
  await store.synced()
  const stored = new Set([self])
  const offers = roster.peers
    .filter(({ id }) => id !== self && presence.isOnline(id))
    .map(async ({ id }) => (await replication.offerTo(id, sealed)) && stored.add(id))
  await within(env.clock, waitMs, Promise.all(offers))
  return stored
}
