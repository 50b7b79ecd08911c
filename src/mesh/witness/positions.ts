import * as z from 'zod'
import { isSignedHead } from '../../audit/checkpoint.ts'
import { leafOf, parseEntry } from '../../audit/entry.ts'
import { verifyInclusion } from '../../audit/merkle.ts'
import { limits } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { type Position, positionSchema } from '../../model/report.ts'
import type { Store } from '../../store/store.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import type { FrameOf } from '../../wire/frames.ts'
import type { PositionProof, SignedPosition } from '../../wire/heads.ts'
import { type MessageSigner, type Signed, sameBytes } from '../../wire/signing.ts'
import type { LinkState, Links } from '../links.ts'
import type { Roster } from '../roster.ts'
import type { Checkpoints } from './checkpoints.ts'
import type { Forks } from './forks.ts'

/** A position with the signed header that stated it. `word` is the stored name of that header. */
interface StatedPosition extends Position {
  word: SignedPosition
}

/** The log checks of one link: ours of the other side (`asked`), and theirs of us (`answered`). */
interface Check {
  /** Whether a position of the other side was known when the link opened. */
  readonly required: boolean
  asked?: StatedPosition
  answered?: { challenge: SignedPosition; holding: PositionProof }
}

type Fields = Pick<FrameOf<'beat'>, 'ask' | 'holding'>

const table = 'position'
const positionedSchema = z.object({ log: positionSchema.extend({ run: z.string().max(64).optional() }) })

interface PositionsParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  roster: Pick<Roster, 'known'>
  links: Pick<Links, 'best'>
  checkpoints: Pick<Checkpoints, 'holds' | 'prove'>
  forks: Pick<Forks, 'reportOwn'>
}

/**
 * The highest log position that each node has signed to this one. A new link comes up only once the other side has
 * proved that it still holds that entry. The challenge is a header that it signed itself, so nobody can fake one.
 */
export class Positions {
  private readonly highest = new LazyMap<NodeId, StatedPosition | undefined>((node) =>
    this.parts.store.table<StatedPosition>(table).get(node),
  )
  private readonly checks = new WeakMap<LinkState, Check>()

  constructor(private readonly parts: PositionsParts) {}

  /** Records the position in a member's header. It is written no later than anything that the message causes. */
  note(domain: SignedPosition['domain'], { signer, value: { log }, sealed }: Signed<{ log?: Position }>): void {
    if (!log || signer === this.parts.id || sealed.length > limits.positionHeaderBytes) return
    if (log.index <= (this.highest.of(signer)?.index ?? -1)) return
    const stated = { ...log, word: { domain, sealed } }
    this.highest.set(signer, stated)
    this.parts.store.putWithNextBatch(table, signer, stated)
  }

  /** Whether the other side has yet to give a proof. */
  awaits(state: LinkState): boolean {
    return state.run === undefined && this.checkOf(state).required
  }

  /** What a heartbeat on this link adds, until both sides are up. */
  fieldsFor(state: LinkState): Fields | undefined {
    if (state.acknowledged && state.run !== undefined) return undefined
    const { asked, answered } = this.checkOf(state)
    return { ask: state.run === undefined ? asked?.word : undefined, holding: answered?.holding }
  }

  /** Takes a heartbeat of the daemon run `run`. `reply`: this side has something new to send. */
  take(state: LinkState, run: string, { ask, holding }: Fields): { proved: boolean; reply: boolean } {
    const check = this.checkOf(state)
    const { node } = state
    let reply = false
    if (ask && !sameBytes(ask.sealed, check.answered?.challenge.sealed)) {
      const own = this.answer(ask)
      if (!own) return { proved: false, reply: false }
      check.answered = { challenge: ask, holding: own }
      reply = true
    }
    if (state.run !== undefined) return { proved: true, reply }
    // While the same daemon talks on another link, the position keeps rising, and the first challenge must suffice.
    if (check.asked !== this.highest.of(node) && !(check.asked && this.parts.links.best(node)?.run === run)) {
      check.asked = this.highest.of(node)
      reply = true
    }
    return { proved: !check.asked || this.proves(node, holding, check.asked), reply }
  }

  private answer(challenge: SignedPosition): PositionProof | undefined {
    const { id, messageSigner, checkpoints, forks } = this.parts
    const { signer, value } = messageSigner.verify(challenge.domain, challenge.sealed, positionedSchema)
    if (signer !== id) throw new BerthError('forged', 'the position is of another node')
    if (checkpoints.holds(value.log)) return checkpoints.prove(value.log)
    forks.reportOwn({ word: challenge })
    return undefined
  }

  private proves(node: NodeId, holding: PositionProof | undefined, { index, hash }: Position): boolean {
    if (holding?.index !== index) return false
    const { identity, mesh } = this.parts.messageSigner
    const { head, proof, pruning } = holding
    const proved = pruning ? pruningOf(node, index, pruning) : { index, hash }
    if (!proved) return false
    return (
      verifyInclusion(proved.index, head.size, proved.hash, proof, head.root) &&
      isSignedHead(identity.verify, mesh, node, head)
    )
  }

  private checkOf(state: LinkState): Check {
    const known = this.checks.get(state)
    if (known) return known
    const asked = this.parts.roster.known(state.node) && this.highest.of(state.node)
    const check = { required: asked !== undefined, asked }
    this.checks.set(state, check)
    return check
  }
}

/** The position of the line, if that is an entry by which the node has dropped its own entry `index`. */
function pruningOf(node: NodeId, index: number, line: Uint8Array): Position | undefined {
  const entry = parseEntry(Buffer.from(line))
  if (entry?.type !== 'log.pruned' || entry.nodeId !== node || typeof entry.first !== 'number') return undefined
  return index < entry.first && entry.first <= entry.index ? { index: entry.index, hash: leafOf(line) } : undefined
}
