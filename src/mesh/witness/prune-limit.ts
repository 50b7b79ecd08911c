import { lacksFeature } from '../../model/features.ts'
import { isWitness, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import { listSome } from '../../util/list-some.ts'
import type { Directory } from '../directory.ts'
import type { Presence } from '../presence.ts'
import type { Roster } from '../roster.ts'
import type { Publisher } from './publisher.ts'

export interface PruneLimitParts {
  id: NodeId
  store: Store
  roster: Roster
  directory: Pick<Directory, 'facts'>
  presence: Pick<Presence, 'isWritable'>
  publisher: Pick<Publisher, 'confirmed' | 'offered' | 'witnessedSize' | 'publish'>
}

/** Entries from `size` on must stay. */
export interface Limit {
  size: number
  why: string
  remedy: string
}

/** An earlier release can neither link to a node that has pruned what it asks for, nor witness or export a pruned log. */
export function releaseLimit({ id, roster, directory }: PruneLimitParts): Limit | undefined {
  const others = roster.members.filter((member) => member.id !== id)
  const old = lacksFeature('pruned-logs', others, (node) => directory.facts(node))
  if (old.length === 0) return undefined
  return {
    size: 0,
    why: `it needs a later release of Berth on ${listSome(old)}`,
    remedy: 'Upgrade there, or if a node is gone for good: berth node forget NAME',
  }
}

/** What the witnesses allow of this node's own log. */
export function witnessLimits(parts: PruneLimitParts, unwitnessed: boolean): Limit[] {
  const { id, store, roster, presence, publisher } = parts
  const witnesses = roster.members.filter((member) => isWitness(member) && member.id !== id)
  const limits: Limit[] = []
  for (const { id: witness, name } of witnesses) {
    if (store.log.predatesRuns && store.log.first === 0 && !publisher.offered.of(witness)) {
      const why = `the witness ${name} has not said how much of the log it holds since this node was upgraded`
      limits.push({ size: 0, why, remedy: `Start it, or if it is gone for good: berth node forget ${name}` })
    }
    // One that is catching up would be left with a gap.
    const size = publisher.confirmed.get(witness)?.head.size ?? 0
    if (
      !unwitnessed &&
      presence.isWritable(witness) &&
      (size >= store.log.first || !publisher.confirmed.has(witness))
    ) {
      limits.push({ size, why: `the witness ${name} is still catching up`, remedy: 'Wait, and see: berth doctor' })
    }
  }
  if (unwitnessed) return limits
  const names = listSome(witnesses.map(({ name }) => name))
  const bring = witnesses.length > 0 ? `Bring a witness back (${names})` : 'Invite an auditor or a second peer'
  const otherwise = 'set "retain.unwitnessed: true", or run: berth audit prune --unwitnessed --before TIME'
  const size = Math.max(0, ...witnesses.map((witness) => publisher.witnessedSize(witness.id)))
  return [
    {
      size,
      why: 'no witness is known to hold its old entries',
      remedy: `${bring}. To drop the only copy, ${otherwise}`,
    },
    ...limits,
  ]
}
