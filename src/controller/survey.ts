import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Member, NodeId } from '../model/node.ts'
import type { SurveyQuestion } from '../wire/survey.ts'

/** What hosts have said of one workload. */
export interface Answers {
  /** The nodes whose answer about this workload has counted. */
  answered: Set<NodeId>
  /** The nodes that have named it in their answer to the survey. */
  named: Set<NodeId>
}

/** Polls that began together, and ask each host one question. What they would each work out for every host, it does once. */
export class Survey {
  /** The hosts that have it among their questions, and have yet to answer. */
  readonly open = new Set<NodeId>()
  readonly answered = new Set<NodeId>()
  private asked: Member[] | undefined
  private unanswered: { of: Member[]; nodes: NodeId[] } | undefined

  constructor(
    readonly question: SurveyQuestion,
    readonly polls: [uid: string, poll: Answers][],
  ) {}

  get isForCensus(): boolean {
    return 'takeover' in this.question
  }

  /** The hosts that are to be asked now: all at first, and then those that have joined. */
  takeUnasked({ hosts }: Roster): NodeId[] {
    if (this.asked === hosts) return []
    this.asked = hosts
    const unasked = hosts.map(({ id }) => id).filter((id) => !this.open.has(id) && !this.answered.has(id))
    for (const id of unasked) this.open.add(id)
    return unasked
  }

  /** Whether a host that can answer has yet to. */
  awaitsAny(presence: Pick<Presence, 'isWritable'>): boolean {
    for (const node of this.open) if (presence.isWritable(node)) return true
    return false
  }

  close(node: NodeId): void {
    this.open.delete(node)
    this.answered.add(node)
    this.unanswered = undefined
  }

  /** The hosts that have yet to answer it, or to say what they know of a workload that they named. */
  awaitedBy({ named, answered }: Answers, roster: Roster): NodeId[] {
    const { hosts } = roster
    if (this.unanswered?.of !== hosts) {
      this.unanswered = { of: hosts, nodes: hosts.map(({ id }) => id).filter((id) => !this.answered.has(id)) }
    }
    const more = [...named].filter((node) => !answered.has(node) && roster.member(node))
    return more.length > 0 ? more.concat(this.unanswered.nodes) : this.unanswered.nodes
  }
}
