import type { Caller } from '../mesh/caller.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import { type Environment, noteFailure } from '../util/environment.ts'
import { BerthError, hasCode } from '../util/errors.ts'
import type { Method } from '../wire/methods.ts'

export interface PeerClientComponents {
  env: Environment
  roster: Roster
  presence: Presence
  caller: Caller
}

/** Asks peers, this node included, on behalf of a user's read, which goes on without a peer that does not answer. */
export class PeerClient {
  /** Why this node failed to answer its own latest question. */
  private ownFailure: unknown

  constructor(private readonly components: PeerClientComponents) {}

  /** A peer that has missed a heartbeat would hold every listing up for a whole time-out. */
  reachable(): NodeId[] {
    const { roster, presence } = this.components
    return roster.peers.flatMap(({ id }) => (presence.isQuiet(id) ? [] : [id]))
  }

  /** Nothing if the peer does not answer. `busy` is passed on, since leaving that peer out would call it away. */
  async ask<Request, Answer>(
    peer: NodeId,
    method: Method<Request, Answer>,
    request: Request,
  ): Promise<Answer | undefined> {
    const isSelf = peer === this.components.roster.thisNode.id
    try {
      const { body } = await this.components.caller.call(peer, method, request)
      if (isSelf) this.ownFailure = undefined
      return body
    } catch (error) {
      if (hasCode(error, 'busy')) throw new BerthError('busy', `${error.message}. Try again`)
      if (isSelf && hasCode(error, 'no-answer'))
        throw new BerthError('busy', 'this peer has too many listings to answer in time. Try again')
      if (isSelf) this.ownFailure = error
      noteFailure(this.components.env, `asking for ${method.name}`, error)
      return undefined
    }
  }

  /** Asks each reachable peer, and leaves out those that do not answer. */
  async askEach<Answer>(ask: (peer: NodeId) => Promise<Answer | undefined>): Promise<Answer[]> {
    const given = (await Promise.all(this.reachable().map(ask))).filter((answer) => answer !== undefined)
    if (given.length === 0) throw this.whyNoAnswer()
    return given
  }

  /** For when no peer has answered. A peer can always reach itself, so there the cause is another, such as its disk. */
  whyNoAnswer(): unknown {
    return this.ownFailure ?? new BerthError('unavailable', 'no peer can be reached. See: berth nodes')
  }

  askAll<Request, Answer>(method: Method<Request, Answer>, request: Request): Promise<Answer[]> {
    return this.askEach((peer) => this.ask(peer, method, request))
  }
}
