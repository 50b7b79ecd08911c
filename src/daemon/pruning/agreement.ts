import { lacksFeature } from '../../model/features.ts'
import type { Member, NodeId } from '../../model/node.ts'
import type { HoldUp } from '../../model/pruning.ts'
import type { Origin } from '../../model/workload.ts'
import { type Closing, type Moment, mustAgree } from '../../protocol/pruning.ts'
import { BerthError } from '../../util/errors.ts'
import { close, prunable } from '../../wire/pruning.ts'
import { holdersIn, type PruningParts } from './parts.ts'

export interface Candidate extends Closing {
  /** Unknown for the remains of a workload that this peer never had. */
  origin?: Origin
}

/** Asks one member about its part, and resolves with whether it has agreed to each. */
type Step = (member: Member, theirs: Candidate[]) => Promise<boolean[]>

/** Why a member cannot be asked now, if that is so. */
export function whyUnasked({ presence, directory }: PruningParts, member: Member): HoldUp['reason'] | undefined {
  if (!presence.isOnline(member.id)) return 'offline'
  if (lacksFeature('job-pruning', [member], (node) => directory.facts(node)).length > 0) return 'earlier-release'
  return undefined
}

/** One peer's attempt to make a page of workloads prunable. Any member may keep any of them out. */
export class Agreement {
  /** For each member that stood in the way, why, and of how many. */
  readonly holdUps = new Map<NodeId, HoldUp>()

  constructor(
    private readonly parts: PruningParts,
    private left: Candidate[],
  ) {}

  async reach(overForMs: number): Promise<void> {
    const { id, roster, caller, catalog } = this.parts
    const { members, hash } = holdersIn(roster)
    const self = members.filter((member) => member.id === id)
    const others = members.filter((member) => member.id !== id)
    const moments = new Map<NodeId, Moment>()
    const look: Step = async ({ id: node }, theirs) => {
      const request = { workloads: closingsOf(theirs), horizon: 0, dryRun: true }
      const { body } = await caller.call(node, close, request)
      // To wait for a member that is behind is in vain once this node has closed a job.
      return theirs.map((candidate, at) => body.closed[at] === true || catalog.closings.isClosed(candidate))
    }
    const ask: Step = async ({ id: node }, theirs) => {
      const agreed = moments.get(node)
      const horizon = Math.max(...theirs.map(({ origin }) => origin?.time ?? 0))
      const confirm = agreed && { agreed, members: hash }
      const { body } = await caller.call(node, close, { workloads: closingsOf(theirs), horizon, confirm })
      moments.set(node, body.moment)
      return body.closed
    }
    const tell: Step = async ({ id: node }, theirs) => {
      await caller.call(node, prunable, { workloads: closingsOf(theirs), overForMs })
      return theirs.map(() => true)
    }
    // A closed job cannot be restarted, so none is closed while it is plain that not all would confirm.
    this.leaveOut(others.flatMap((member) => this.unasked(member)))
    await this.withEach(members, look)
    await this.withEach(members, ask)
    await this.withEach(members, ask)
    // Only peers ask, so they hear last: whoever has not heard is asked again by one that still has the workload.
    await this.withEach(others.filter(isNoPeer), tell)
    await this.withEach(
      others.filter((member) => !isNoPeer(member)),
      tell,
    )
    await this.withEach(self, tell)
  }

  private async withEach(members: Member[], step: Step): Promise<void> {
    const refusals = members.map(async (member) => {
      const theirs = this.partOf(member)
      if (theirs.length === 0) return []
      try {
        const agreed = await step(member, theirs)
        const kept = theirs.filter((_, at) => !agreed[at])
        return this.heldUp(member, kept, 'in-use')
      } catch (error) {
        if (!(error instanceof BerthError)) throw error
        return this.heldUp(member, theirs, 'failed', error.message)
      }
    })
    this.leaveOut((await Promise.all(refusals)).flat())
  }

  private unasked(member: Member): Candidate[] {
    const reason = whyUnasked(this.parts, member)
    return reason ? this.heldUp(member, this.partOf(member), reason) : []
  }

  private partOf(member: Member): Candidate[] {
    return this.left.filter(({ origin }) => !origin || mustAgree(member, origin))
  }

  private heldUp({ id, name }: Member, kept: Candidate[], reason: HoldUp['reason'], message?: string): Candidate[] {
    if (kept.length > 0) this.holdUps.set(id, { node: name, reason, workloads: kept.length, message })
    return kept
  }

  private leaveOut(kept: Candidate[]): void {
    const out = new Set(kept)
    this.left = this.left.filter((candidate) => !out.has(candidate))
  }
}

function isNoPeer({ role }: Member): boolean {
  return role !== 'peer'
}

function closingsOf(candidates: Candidate[]): Closing[] {
  return candidates.map(({ uid, version }) => ({ uid, version }))
}
