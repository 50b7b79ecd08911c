import type { Takeovers } from '../catalog/takeovers.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import { lacksFeature } from '../model/features.ts'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { pause } from '../util/clock.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { packUids } from '../wire/survey.ts'
import type { Poll, Polls } from './polls.ts'
import type { Queue } from './queue.ts'
import { type Answers, Survey } from './survey.ts'

export interface SurveysParts {
  env: Environment
  roster: Roster
  directory: Directory
  presence: Presence
  takeovers: Takeovers
  polls: Polls
  queue: Queue
}

/**
 * The longest that a poll waits while others keep beginning. Each survey is a call to every host, and so slows the
 * reconciles that the next one gathers.
 */
const gatherMs = 5000
/** A gathering ends once none has joined for this long for each host, so asking them all is worth a wait in proportion. */
const quietMsPerHost = 0.25
/** Between two hosts, so that a busy peer gets through one's answer before it asks the next. */
const sendGapMs = 1

/** Who sends the questions. */
export interface Asker {
  ask(node: NodeId, uid: string): void
  survey(node: NodeId, survey: Survey): void
}

/** Polls of one kind that wait for more of their kind. */
interface Gathering {
  /** Of the claims. A stand-in has none. */
  counter: number | undefined
  results: boolean
  polls: Map<string, Poll>
}

/** Has the polls of a takeover ask each host once. A poll that has no others to go with asks by itself. */
export class Surveys {
  private readonly gatherings = new Map<string, Gathering>()

  constructor(
    private readonly parts: SurveysParts,
    private readonly asker: Asker,
  ) {}

  /** Sees to it that the workload's poll gets an answer from each of the nodes. Says whether it has just joined others. */
  ask(workload: Workload, awaited: NodeId[]): boolean {
    const { uid } = workload
    const { polls } = this.parts
    const poll = polls.get(uid)
    if (!poll || awaited.length === 0) return false
    const isNew = poll.way === undefined
    poll.way ??= this.gather(workload, poll) ? 'gathering' : 'alone'
    if (poll.way === 'alone') for (const node of awaited) this.asker.ask(node, uid)
    else if (poll.way !== 'gathering') {
      this.send(poll.way)
      for (const node of poll.named) if (!poll.answered.has(node)) this.asker.ask(node, uid)
    }
    return isNew && poll.way === 'gathering'
  }

  isUnderWay(survey: Survey): boolean {
    return survey.polls.some(([uid, poll]) => this.parts.polls.get(uid) === poll)
  }

  /** A host of an earlier release names none, and is asked about each. */
  takeAnswer(node: NodeId, survey: Survey, named: number[] | undefined): void {
    const { presence, polls, queue } = this.parts
    const isCurrent = ([uid, poll]: [string, Answers]): boolean => polls.get(uid) === poll
    const toAsk = named ? named.flatMap((at) => survey.polls.slice(at, at + 1)) : survey.polls
    for (const [uid, poll] of toAsk.filter(isCurrent)) {
      poll.named.add(node)
      // An inventory may have led to the question already.
      if (!poll.answered.has(node)) this.asker.ask(node, uid)
    }
    survey.close(node)
    // Until then an answer changes no plan. A host that goes offline, or counts as lost, wakes them too.
    if (survey.awaitsAny(presence)) return
    for (const [uid, { named, answered }] of survey.polls.filter(isCurrent)) {
      if ([...named].some((other) => !answered.has(other) && presence.isWritable(other))) queue.addOnDemand(uid)
      else queue.add(uid)
    }
  }

  /** Says whether the poll can be part of a survey. */
  private gather({ uid, origin }: Workload, poll: Poll): boolean {
    const { env, roster, directory } = this.parts
    const { slotIsNode, resultSlots } = kindOf(origin)
    // The first asks few hosts, and the second is on many.
    if (origin.nodes || slotIsNode) return false
    const counter = poll.isStandIn ? undefined : poll.epoch.counter
    if (counter === 1) return false
    // A peer that cannot read a takeover would not learn why it is refused.
    if (counter && lacksFeature('takeovers', roster.peers, (node) => directory.facts(node)).length > 0) return false
    const results = resultSlots > 0
    const key = `${counter} ${results}`
    const gathering = this.gatherings.get(key) ?? { counter, results, polls: new Map<string, Poll>() }
    if (gathering.polls.size === 0) this.beginOnceQuiet(key, gathering, env.clock.now())
    gathering.polls.set(uid, poll)
    this.gatherings.set(key, gathering)
    if (gathering.polls.size >= (results ? limits.surveyedJobs : limits.surveyed)) this.gatherings.delete(key)
    return true
  }

  /** The queue works in slices, and lets timers run between them. */
  private beginOnceQuiet(key: string, gathering: Gathering, sinceMs: number, size = 0): void {
    const { env, roster } = this.parts
    const { clock } = env
    clock.after(Math.floor(roster.hosts.length * quietMsPerHost), () => {
      const isOpen = this.gatherings.get(key) === gathering
      if (isOpen && gathering.polls.size > size && clock.now() - sinceMs < gatherMs) {
        return this.beginOnceQuiet(key, gathering, sinceMs, gathering.polls.size)
      }
      if (isOpen) this.gatherings.delete(key)
      this.begin(gathering)
    })
  }

  private begin({ counter, results, polls: gathered }: Gathering): void {
    const { takeovers, polls, queue } = this.parts
    const current = [...gathered].filter(([uid, poll]) => polls.get(uid) === poll)
    const uids = current.map(([uid]) => uid)
    if (current.length < 2) {
      for (const [uid, poll] of current) {
        poll.way = 'alone'
        queue.add(uid)
      }
      return
    }
    const question = counter ? { takeover: takeovers.sign(counter, uids), results } : { uids: packUids(uids), results }
    const survey = new Survey(question, current)
    for (const [, poll] of current) poll.way = survey
    this.send(survey)
  }

  private send(survey: Survey): void {
    const { env, roster } = this.parts
    const nodes = survey.takeUnasked(roster)
    if (nodes.length === 0) return
    inBackground(env, 'sending a survey', async () => {
      for (const node of nodes) {
        this.asker.survey(node, survey)
        await pause(env.clock, sendGapMs)
      }
    })
  }
}
