import type { Caller } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Links } from '../mesh/links.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import { limits, timing } from '../model/limits.ts'
import { isHost, type NodeId } from '../model/node.ts'
import { answerCounts } from '../protocol/custody.ts'
import type { Decision } from '../protocol/decision.ts'
import { pendingRequest } from '../protocol/step.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { Task } from '../util/task.ts'
import { TimeSlicer } from '../util/time-slicer.ts'
import { type Inventory, status } from '../wire/methods.ts'
import type { Fleet } from './fleet.ts'
import { compareInventory } from './inventory.ts'
import { StatusQuestion, type StatusQuestionParts } from './status-question.ts'
import type { Survey } from './survey.ts'
import { Surveys, type SurveysParts } from './surveys.ts'

export interface StatusPollerParts extends StatusQuestionParts, SurveysParts {
  env: Environment
  roster: Roster
  links: Links
  presence: Presence
  dialer: Dialer
  caller: Caller
  replication: Replication
  fleet: Fleet
}

/** A stand-in leaves this long between two inventories for each decision on the host, so that a full host costs no more. */
const standInMsPerDecision = 2

/** What is still to be asked of one host. */
interface Backlog {
  uids: Set<string>
  /** Those whose last answer did not count. They are asked about again only after a pause. */
  retries: Set<string>
  surveys: Survey[]
  inventory: boolean
  asking: boolean
  inventoriedAtMs: number
  inventoryLength: number
  inventoryScheduled: boolean
  task: Task
}

/** Asks hosts for their `status`, one call at a time for each: about unsettled decisions, for polls, and for inventories. */
export class StatusPoller {
  readonly surveys: Surveys
  private readonly backlogs = new LazyMap<NodeId, Backlog>((node) => ({
    uids: new Set(),
    retries: new Set(),
    surveys: [],
    inventory: false,
    asking: false,
    inventoriedAtMs: Number.NEGATIVE_INFINITY,
    inventoryLength: 0,
    inventoryScheduled: false,
    task: new Task(this.parts.env, 'asking for status', () => this.askAll(node)),
  }))

  /** Every host may be asked at once. Working through all their answers in one turn would silence this node for seconds. */
  private readonly slicer: TimeSlicer

  constructor(private readonly parts: StatusPollerParts) {
    this.slicer = new TimeSlicer(parts.env.clock)
    this.surveys = new Surveys(parts, this)
  }

  start(): void {
    const { links, presence, decisions, fleet, polls } = this.parts
    links.up.on((node) => this.compare(node))
    presence.changed.on((node) => void this.backlogs.get(node)?.task.wake())
    presence.ticked.on(() => this.tick())
    decisions.changed.on((decision) => {
      if (!decision.report && pendingRequest(decision) === 'status') void this.backlogs.of(decision.node).task.wake()
    })
    // Hosts push to the owner, so a stand-in has to ask.
    fleet.loadChanged.on((node) => polls.isStandingIn() && this.compareSoon(node))
  }

  compareAll(): void {
    const { roster, presence } = this.parts
    for (const { id } of roster.hosts) if (presence.isOnline(id)) this.compare(id)
  }

  ask(node: NodeId, uid: string): void {
    const { uids, retries, task } = this.backlogs.of(node)
    if (uids.has(uid) || retries.has(uid) || uids.size >= 4 * limits.instancesPerHost) return
    uids.add(uid)
    void task.wake()
  }

  survey(node: NodeId, survey: Survey): void {
    const backlog = this.backlogs.of(node)
    backlog.surveys = [...backlog.surveys.filter((earlier) => this.surveys.isUnderWay(earlier)), survey]
    void backlog.task.wake()
  }

  /** Asks for the node's inventory, and then about whatever differs. */
  compare(node: NodeId): void {
    const member = this.parts.roster.member(node)
    if (!member || !isHost(member)) return
    const backlog = this.backlogs.of(node)
    backlog.inventory = true
    backlog.inventoriedAtMs = this.parts.env.clock.now()
    void backlog.task.wake()
  }

  /** Whether what is known of the node's decisions can be taken for the present. */
  isCurrent(node: NodeId): boolean {
    const { uids, surveys, inventory, asking } = this.backlogs.of(node)
    return this.parts.presence.isOnline(node) && uids.size + surveys.length === 0 && !inventory && !asking
  }

  private compareSoon(node: NodeId): void {
    const { clock } = this.parts.env
    const backlog = this.backlogs.of(node)
    if (backlog.inventoryScheduled) return
    backlog.inventoryScheduled = true
    const atMs = backlog.inventoriedAtMs + backlog.inventoryLength * standInMsPerDecision
    clock.after(Math.max(0, atMs - clock.now()), () => {
      backlog.inventoryScheduled = false
      this.compare(node)
    })
  }

  private tick(): void {
    const { env, links, presence, dialer, decisions } = this.parts
    for (const [node, { inventoriedAtMs }] of this.backlogs) {
      if (presence.isOnline(node) && env.clock.now() - inventoriedAtMs >= timing.inventoryMs) this.compare(node)
    }
    for (const node of decisions.nodes()) {
      if (presence.isOnline(node) && !links.isQuiet(node)) continue
      if (decisions.inState('unsettled', node).length + decisions.inState('unloading', node).length > 0)
        dialer.dialEagerly(node)
    }
  }

  private unanswered(node: NodeId): Decision[] {
    return this.parts.decisions.inState('unsettled', node).filter((decision) => pendingRequest(decision) === 'status')
  }

  /** Throws, and so is run again with backoff, while anything is left to ask. */
  private async askAll(node: NodeId): Promise<void> {
    const { roster, presence } = this.parts
    const backlog = this.backlogs.of(node)
    for (const { uid } of this.unanswered(node)) backlog.uids.add(uid)
    for (const uid of backlog.retries) backlog.uids.add(uid)
    backlog.retries.clear()
    while (
      (backlog.uids.size + backlog.surveys.length > 0 || backlog.inventory) &&
      presence.isOnline(node) &&
      roster.self
    ) {
      await this.slicer.run(() => this.askPage(node, backlog))
    }
    if (presence.isOnline(node) && (backlog.retries.size > 0 || this.unanswered(node).length > 0)) {
      throw new BerthError('outcome-unknown', `${roster.nameOf(node)} has more to say`)
    }
  }

  private async askPage(node: NodeId, backlog: Backlog): Promise<void> {
    const { roster, caller, replication, fleet, takeovers } = this.parts
    const uids = [...backlog.uids].slice(0, limits.page)
    backlog.surveys = backlog.surveys.filter((one) => this.surveys.isUnderWay(one))
    const {
      inventory,
      surveys: [survey],
    } = backlog
    const asked = uids.map((uid) => new StatusQuestion(this.parts, node, uid))
    // Whatever is asked for from here on needs an answer of its own.
    for (const uid of uids) backlog.uids.delete(uid)
    backlog.inventory = false
    backlog.asking = true
    let answered = 0
    try {
      const { body, run } = await caller.call(node, status, {
        workloads: asked.map(({ question }) => question),
        inventory,
        survey: survey?.question,
      })
      if (!roster.member(node)) return
      fleet.hear(node, run, body.load)
      const rosterMerged = (): boolean => replication.hasRosterOf(node, body.roster)
      if ([survey, ...asked].some((one) => one?.isForCensus) && !rosterMerged()) await replication.pullFrom(node)
      for (const takeover of body.takeovers ?? []) takeovers.learn(takeover)
      await this.slicer.run(() => {
        for (const [at, question] of asked.slice(0, body.workloads.length).entries()) {
          if (!question.takeAnswer(body.workloads[at], rosterMerged())) backlog.retries.add(question.uid)
        }
        answered = body.workloads.length
        if (body.inventory) this.takeInventory(node, body.inventory)
      })
      if (survey?.isForCensus && !answerCounts({ reportsRecorded: true, rosterMerged: rosterMerged() })) {
        throw new BerthError('outcome-unknown', `${roster.nameOf(node)} knows of more members`)
      }
      backlog.surveys = backlog.surveys.filter((other) => other !== survey)
      if (survey) this.surveys.takeAnswer(node, survey, body.named)
      if (answered === 0 && uids.length > 0) throw new BerthError('malformed', 'no question was answered')
    } catch (error) {
      backlog.inventory ||= inventory
      throw error
    } finally {
      backlog.asking = false
      for (const uid of uids.slice(answered)) backlog.uids.add(uid)
    }
  }

  private takeInventory(node: NodeId, inventory: Inventory): void {
    const { env, replication } = this.parts
    const { uids, tombstones } = compareInventory(this.parts, node, inventory)
    this.backlogs.of(node).inventoryLength = inventory.length
    for (const uid of uids) this.ask(node, uid)
    if (tombstones.length > 0) inBackground(env, 'offering tombstones', () => replication.offerTo(node, tombstones))
  }
}
