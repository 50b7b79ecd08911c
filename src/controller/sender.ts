import type { Claims } from '../catalog/claims.ts'
import type { Caller, Reply } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Links } from '../mesh/links.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Starts } from '../mesh/starts.ts'
import { whyNoRoom } from '../model/fit.ts'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import { awaitsAnswer, pendingRequest } from '../protocol/step.ts'
import type { Store } from '../store/store.ts'
import { type Environment, inBackground, noteFailure } from '../util/environment.ts'
import { BerthError, hasCode, messageOf } from '../util/errors.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { Task } from '../util/task.ts'
import type { About } from '../wire/frames.ts'
import { type Outcome, place, unload } from '../wire/methods.ts'
import type { Backoffs } from './backoff.ts'
import type { Decisions } from './decisions.ts'
import type { Fleet } from './fleet.ts'
import type { ImagePins } from './image-pins.ts'
import { LongPlaces } from './long-places.ts'
import type { ReportHandler } from './report-handler.ts'
import { SendWindow } from './send-window.ts'
import type { StatusPoller } from './status-poller.ts'
import type { Transitions } from './transitions.ts'

export interface SenderParts {
  env: Environment
  store: Store
  roster: Roster
  links: Links
  presence: Presence
  dialer: Dialer
  caller: Caller
  starts: Starts
  claims: Claims
  decisions: Decisions
  transitions: Transitions
  fleet: Fleet
  backoffs: Backoffs
  imagePins: ImagePins
  reports: ReportHandler
  poller: StatusPoller
}

/** Sends what has been decided. `Caller` holds each message back until the decision is on disk. */
export class Sender {
  private readonly windows = new LazyMap<NodeId, SendWindow>(() => new SendWindow())
  private readonly unloaders = new LazyMap<NodeId, Task>(
    (node) => new Task(this.parts.env, 'unloading', () => this.unloadAll(node)),
  )
  private readonly longPlaces: LongPlaces

  constructor(private readonly parts: SenderParts) {
    this.longPlaces = new LongPlaces(parts.links)
  }

  start(): void {
    const { roster, links, decisions, transitions } = this.parts
    const wake = (node: NodeId): void => void this.unloaders.of(node).wake()
    transitions.placeDue.on((decision, workload, avoid) => this.place(decision, workload, avoid))
    decisions.changed.on((decision) => pendingRequest(decision) === 'unload' && wake(decision.node))
    links.up.on((node) => decisions.inState('unloading', node).length > 0 && wake(node))
    wake(roster.thisNode.id)
  }

  /** Sends a decision's one `place`. Whatever becomes of it, it is never signed again. */
  private place(decision: Decision, workload: Workload, avoid: string[] | undefined): void {
    const { env, store, dialer, caller, starts, claims, decisions, transitions } = this.parts
    const { id, uid, node, template } = decision
    const body = { version: workload.sealed, previous: template !== workload.template?.hash, claim: claims.get(uid) }
    const send = async (): Promise<void> => {
      // While it waited for its turn, it may have been given up.
      if (decisions.get(id)?.state !== 'sent') return
      const image = this.parts.imagePins.get(decision)
      const answer = caller.call(node, place, { ...body, image, avoid }, aboutOf(decision))
      this.take(decision, await starts.track(answer))
      this.endBackoffIfFull(decision, workload)
    }
    dialer.dialEagerly(node)
    inBackground(env, 'placing', async () => {
      let why = 'its host did not say what became of it'
      try {
        await this.longPlaces.run(node, workload, () => this.windows.of(node).run(workload.sealed.length, send))
      } catch (error) {
        noteFailure(env, 'placing', error)
        why = messageOf(error)
      }
      const open = decisions.get(id)
      if (!open || !awaitsAnswer(open)) return
      await store.commitEventuallyUnder(open, (tx) => transitions.apply(tx, id, { type: 'no-answer' }, why))
    })
  }

  /** A job that was sent by an old load must not lose its place. The load that came with the refusal keeps it off the node. */
  private endBackoffIfFull({ id, job, node, needs }: Decision, workload: Workload): void {
    const { decisions, fleet, backoffs } = this.parts
    if (!job || decisions.find(id)?.report?.refusal?.reason !== 'NotAvailable') return
    const host = fleet.host(node)
    if (host && whyNoRoom(host.facts, host.load, needs)) backoffs.of(workload).reset(node)
  }

  private take({ node, uid }: Decision, { body, run }: Reply<Outcome>): void {
    if (body.news.uid !== uid) throw new BerthError('malformed', 'the answer is about another workload')
    this.parts.fleet.hear(node, run, body.load)
    this.parts.reports.learn(node, body.news)
  }

  /** Throws, and so is run again, until the host has taken them all. */
  private async unloadAll(node: NodeId): Promise<void> {
    const { roster, presence, decisions } = this.parts
    const pending = (): Decision[] =>
      presence.isOnline(node) ? decisions.inState('unloading', node).filter((one) => pendingRequest(one)) : []
    const all = pending()
    let failure: unknown
    for (let from = 0; from < all.length; from += limits.page) {
      const sent = await Promise.allSettled(all.slice(from, from + limits.page).map((one) => this.unload(one)))
      failure ??= sent.find((outcome) => outcome.status === 'rejected')?.reason
    }
    const ids = new Set(all.map(({ id }) => id))
    if (!pending().some(({ id }) => ids.has(id))) return
    throw failure ?? new BerthError('outcome-unknown', `${roster.nameOf(node)} has not taken every unload`)
  }

  private async unload(decision: Decision): Promise<void> {
    const { caller, claims, decisions, poller } = this.parts
    const { id, uid, node, workload, reason = '' } = decision
    if (!decisions.get(id)) return
    try {
      this.take(
        decision,
        await caller.call(node, unload, { workload, reason, claim: claims.get(uid) }, aboutOf(decision)),
      )
    } catch (error) {
      if (!hasCode(error, 'stale-epoch')) throw error
      // The answer to `status` carries the claim that deposes this node.
      poller.ask(node, uid)
    }
  }
}

function aboutOf(decision: Decision): About {
  const { uid, id, epoch, entry, slot, round, generation, template, zone } = decision
  return { uid, decision: id, epoch: epoch.counter, entry, slot, round, try: decision.try, generation, template, zone }
}
