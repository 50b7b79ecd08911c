import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import type { Presence } from '../mesh/presence.ts'
import type { NodeId } from '../model/node.ts'
import { answerCounts } from '../protocol/custody.ts'
import { type Epoch, trustOwnEpoch } from '../protocol/epoch.ts'
import { awaitsAnswer } from '../protocol/step.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import type { Store } from '../store/store.ts'
import { BerthError } from '../util/errors.ts'
import type { News, Question } from '../wire/methods.ts'
import type { Decisions } from './decisions.ts'
import type { Ownership } from './ownership.ts'
import type { Poll, Polls } from './polls.ts'
import type { Queue } from './queue.ts'
import type { ReportHandler } from './report-handler.ts'
import type { Transitions } from './transitions.ts'

export interface StatusQuestionParts {
  store: Store
  presence: Presence
  catalog: Catalog
  claims: Claims
  decisions: Decisions
  transitions: Transitions
  ownership: Ownership
  polls: Polls
  reports: ReportHandler
  queue: Queue
}

/** One workload's question in a `status` call. It keeps how things stood when it was asked, to judge the answer by. */
export class StatusQuestion {
  readonly question: Question
  private readonly epoch: Epoch
  private readonly owned: boolean
  private readonly poll: Poll | undefined
  /** The decisions that the host should know by now. */
  private readonly expected: string[]

  constructor(
    private readonly parts: StatusQuestionParts,
    private readonly node: NodeId,
    readonly uid: string,
  ) {
    const { store, catalog, claims, decisions, ownership, polls } = parts
    const workload = catalog.get(uid)
    const open = decisions.of(uid).filter((decision) => decision.node === node)
    this.epoch = store.epoch(uid)
    this.owned = ownership.owns(uid)
    this.poll = polls.get(uid)
    this.expected = open.filter((decision) => !awaitsAnswer(decision)).map(({ id }) => id)
    this.question = {
      uid,
      claim: claims.get(uid),
      decisions: open.map(({ id }) => id),
      generation: workload?.version.generation ?? (catalog.isGone(uid) ? Number.MAX_SAFE_INTEGER : 0),
      results: this.poll && workload ? kindOf(workload.origin).resultSlots : 0,
    }
  }

  get isForCensus(): boolean {
    return this.poll?.isStandIn === false
  }

  /** Returns false if the question must be asked again. */
  takeAnswer(news: News | undefined, rosterMerged: boolean): boolean {
    const { presence, catalog, polls, reports, queue } = this.parts
    const { node, uid, poll } = this
    if (news?.uid !== uid) throw new BerthError('malformed', 'the answer is about another workload')
    const reportsRecorded = reports.learn(node, news, this.owned ? this.epoch : undefined)
    this.unloadAbsent(news)
    const workload = catalog.get(uid)
    if (!poll || poll !== polls.get(uid) || !workload) return true
    if (poll.isStandIn) polls.observe(uid, node, reports.observe(node, workload, news, poll.observed.get(node) ?? []))
    const counts = poll.isStandIn || answerCounts({ reportsRecorded, rosterMerged })
    // The survey's last answer brings a reconcile in any case.
    const canWait =
      poll.isStandIn && !poll.answered.has(node) && typeof poll.way === 'object' && poll.way.awaitsAny(presence)
    if (counts) poll.answered.add(node)
    if (canWait) queue.addOnDemand(uid)
    else queue.add(uid)
    return counts
  }

  private unloadAbsent({ reports }: News): void {
    const { store, ownership, transitions } = this.parts
    const { uid, epoch } = this
    const reported = new Set(reports.map(({ decision }) => decision))
    const absent = this.expected.filter((id) => !reported.has(id))
    if (absent.length === 0 || !trustOwnEpoch(this.owned && ownership.owns(uid), store.epoch(uid), epoch)) return
    store.commitUnder({ uid, epoch }, (tx) => {
      for (const id of absent) transitions.apply(tx, id, { type: 'absent' }, 'its host has not heard of it')
    })
  }
}
