import { limits, timing } from '../../model/limits.ts'
import type { Actor } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import type { ErrorCode } from '../../util/errors.ts'
import type { Links } from '../links.ts'
import type { Roster } from '../roster.ts'
import type { Tokens } from '../tokens.ts'

/** Refusals for want of a right or of a sound message. The others, such as `busy`, are part of normal work. */
const logged = new Set<ErrorCode>([
  'forbidden',
  'forged',
  'malformed',
  'misaddressed',
  'other-mesh',
  'token-revoked',
  'token-expired',
])

/** The pauses after an actor's first entries. Later ones last `summaryMs`. */
const firstPausesMs = [10_000, 60_000]

interface Tally {
  actor: Actor | undefined
  counts: Partial<Record<ErrorCode, number>>
  routes: Record<string, number>
  entries: number
  /** Set while the actor's next entry has to wait. */
  isPaused: boolean
}

interface RefusalsParts {
  store: Store
  roster: Roster
  tokens: Pick<Tokens, 'get'>
  links: Pick<Links, 'refused'>
}

/**
 * Logs how many requests of each member, token and Unix user were refused. The first is logged at once, and the rest are
 * counted, so nobody can fill the log. No text of the request is logged.
 */
export class Refusals {
  private readonly tallies = new Map<string, Tally>()

  constructor(
    private readonly env: Environment,
    private readonly parts: RefusalsParts,
  ) {
    const { links, roster, tokens } = parts
    links.refused.on((key, code) => (roster.member(key) || tokens.get(key)) && this.note(roster.actor(key), code))
  }

  /** `route` is one of the API's own, without the request's parameters. */
  note(actor: Actor, code: ErrorCode, route?: string): void {
    if (!logged.has(code) || !this.parts.roster.self) return
    const own = `${actor.id} ${actor.user ?? ''}`
    const key = this.tallies.has(own) || this.tallies.size < limits.refusedActors ? own : 'others'
    const fresh = { actor: key === own ? actor : undefined, counts: {}, routes: {}, entries: 0, isPaused: false }
    const tally: Tally = this.tallies.get(key) ?? fresh
    this.tallies.set(key, tally)
    tally.counts[code] = (tally.counts[code] ?? 0) + 1
    if (route) tally.routes[route] = (tally.routes[route] ?? 0) + 1
    if (!tally.isPaused) this.review(key, tally)
  }

  /** Logs what is counted and still waits, as before a stop. */
  flush(): void {
    for (const tally of this.tallies.values()) this.write(tally)
  }

  /** Logs the counts and pauses. An actor with none is dropped after a whole `summaryMs`. */
  private review(key: string, tally: Tally): void {
    const pauseMs = firstPausesMs[tally.entries++] ?? timing.summaryMs
    tally.isPaused = true
    this.env.clock.after(pauseMs, () => {
      if (pauseMs === timing.summaryMs && isEmpty(tally)) this.tallies.delete(key)
      else this.review(key, tally)
    })
    this.write(tally)
  }

  private write(tally: Tally): void {
    const { store } = this.parts
    const { actor, counts, routes } = tally
    if (isEmpty(tally) || store.failure) return
    inBackground(this.env, 'logging refused requests', () => {
      const byRoute = Object.keys(routes).length > 0 ? routes : undefined
      store.commit((tx) => tx.log({ type: 'requests.refused', actor, counts, routes: byRoute }))
      Object.assign(tally, { counts: {}, routes: {} })
    })
  }
}

function isEmpty({ counts }: Tally): boolean {
  return Object.keys(counts).length === 0
}
