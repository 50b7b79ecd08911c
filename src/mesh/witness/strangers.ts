import { timing } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Environment } from '../../util/environment.ts'
import type { ErrorCode } from '../../util/errors.ts'
import type { Links } from '../links.ts'
import type { Roster } from '../roster.ts'
import type { Tokens } from '../tokens.ts'

interface StrangersParts {
  id: NodeId
  store: Store
  roster: Roster
  tokens: Pick<Tokens, 'get'>
  links: Pick<Links, 'refused'>
}

/**
 * Logs how many frames and requests of non-members were refused, by code. Only a refusal causes an entry, and no sooner
 * than `summaryMs` after the last, so strangers can neither fill the log nor put their own text in it.
 */
export function summariseStrangers({ clock }: Environment, { id, links, roster, tokens, store }: StrangersParts): void {
  let counts: Partial<Record<ErrorCode, number>> = {}
  let loggedAtMs = Number.NEGATIVE_INFINITY
  links.refused.on((node, code) => {
    if (roster.member(node) || tokens.get(node) || !roster.self) return
    counts[code] = (counts[code] ?? 0) + 1
    if (store.failure || clock.now() - loggedAtMs < timing.summaryMs) return
    store.commit((tx) => tx.log({ type: 'strangers.refused', actor: roster.actor(id), counts }))
    loggedAtMs = clock.now()
    counts = {}
  })
}
