import type { Catalog } from '../../catalog/catalog.ts'
import { runsOnce } from '../../catalog/workload-index.ts'
import type { Controller } from '../../controller/controller.ts'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { timing } from '../../model/limits.ts'
import { type Member, mayUse, type NodeId, requireTrusted, requireUse } from '../../model/node.ts'
import type { DecisionView, HoldUp, InstanceView } from '../../model/views.ts'
import { isReadable, type ReadableWorkload, readWorkload, roundOf, slotLabel } from '../../model/workload.ts'
import type { Decision } from '../../protocol/decision.ts'
import { Copies } from '../../scheduler/copies.ts'
import { explain as explainPlan } from '../../scheduler/explain.ts'
import { kindOf } from '../../scheduler/kinds/index.ts'
import { statesIn } from '../../scheduler/kinds/job.ts'
import { plan } from '../../scheduler/planner.ts'
import type { Situation } from '../../scheduler/situation.ts'
import { within } from '../../util/clock.ts'
import { nextEvent } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import {
  activeJobsPerCall,
  explain,
  type Inspection,
  inspect,
  listActiveJobs,
  listDecisions,
  listHoldUps,
  listNodes,
  pollStatuses,
  settleNow,
} from '../../wire/queries.ts'
import { latestDecisions } from './decision-pages.ts'
import type { NodeViews } from './node-views.ts'
import { decisionView, instanceView, resultView } from './views.ts'

/** How long an `inspect` waits for a change. It is well within a call's time-out. */
const watchMs = timing.callMs / 2

export interface QueryServerComponents {
  env: Environment
  server: Server
  roster: Roster
  directory: Directory
  presence: Presence
  dialer: Dialer
  catalog: Catalog
  readSlicer: TimeSlicer
  nodeViews: NodeViews
  controller: Controller
}

/** Serves the queries that only a peer can answer, for this node's API and for other nodes'. */
export function serveQueries(components: QueryServerComponents): void {
  const { env, server, roster, directory, dialer, catalog, readSlicer, nodeViews, controller } = components
  const { decisions, statuses, waiting, poller, queue } = controller
  const viewsOf = (list: Decision[]): Promise<DecisionView[]> =>
    readSlicer.map(list, (one) => decisionView(roster, one))
  const unsettled = (): Decision[] => decisions.nodes().flatMap((node) => decisions.inState('unsettled', node))

  for (const method of [inspect, pollStatuses]) {
    server.serve(method, async ({ from, body: { uids, instances, slots, after } }) => {
      const [first = ''] = uids
      if (after !== undefined && statuses.get(first)?.resourceVersion === after) {
        await nextEvent(env.clock, statuses.changed, (uid) => uid === first, watchMs)
      }
      // A workload far back in the queue for capacity is not reconciled often, so its status may be out of date.
      for (const uid of uids) if (waiting.has(uid)) queue.add(uid)
      for (const uid of uids) await queue.settled(uid)
      return server.inTurn(from, async () => ({
        workloads: await readSlicer.map([...new Set(uids)], (uid) =>
          inspectOne(components, from, uid, { instances, slots: slots && uid === first }),
        ),
      }))
    })
  }
  server.serve(listActiveJobs, ({ from, body: { after = '' } }) =>
    server.inTurn(from, async () => {
      const jobs = await readSlicer.map(controller.active.keys(), (uid) => {
        const workload = uid > after ? catalog.get(uid) : undefined
        return workload && runsOnce(workload.origin) && mayUse(from, workload.name) ? [uid] : []
      })
      const uids = jobs.flat().sort()
      return { uids: uids.slice(0, activeJobsPerCall), more: uids.length > activeJobsPerCall }
    }),
  )
  server.serve(listDecisions, async ({ from, body }) => {
    const { workload, ids, unsettled: onlyUnsettled } = body
    const find = async (wanted: string[]): Promise<Decision[]> =>
      (await readSlicer.map(wanted, (id) => decisions.find(id) ?? [])).flat()
    const listed = async (): Promise<Decision[]> => {
      const closed = onlyUnsettled
        ? []
        : await server.inTurn(from, async () => find(await decisions.recentIds(workload)))
      const open = onlyUnsettled ? unsettled() : decisions.all()
      return closed.concat(open.filter((decision) => workload === undefined || decision.workload === workload))
    }
    const visible = (await (ids ? find(ids) : listed())).filter((decision) => mayUse(from, decision.workload))
    const { page, more } = latestDecisions(visible, ({ madeAt }) => madeAt, body)
    return { decisions: await viewsOf(page), more }
  })
  server.serve(settleNow, async ({ from }) => {
    const list = unsettled()
    for (const node of new Set(list.map((decision) => decision.node))) {
      dialer.dialEagerly(node)
      poller.compare(node)
    }
    return { decisions: await viewsOf(list.filter(({ workload }) => mayUse(from, workload))) }
  })
  server.serve(explain, async ({ from, body: { version, signer } }) => {
    const workload = readWorkload({ value: version, signer, hash: sha256(version.spec), sealed: new Uint8Array() })
    requireUse(from, workload.name)
    if (!isReadable(workload)) throw new BerthError('conflict', 'the spec is of a later release than this node')
    const answer = (): ReturnType<typeof explainPlan> => explainPlan(situationFor(controller, workload))
    // Only what is done before the first wait counts against the sender's time.
    if (!workload.template.spec.after) return answer()
    // The answer says how the workloads in "after" are doing. Only a spec that a peer has stored may name another scope's.
    const named = catalog.get(workload.uid)?.template?.spec.after ?? []
    for (const name of workload.template.spec.after) if (!named.includes(name)) requireUse(from, name)
    await within(env.clock, timing.hostAnswerMs, controller.holds.refresh(workload))
    return readSlicer.run(answer)
  })
  server.serve(listHoldUps, async ({ from, body: { node } }) => {
    requireTrusted(from, 'drain a node')
    const knowsDrain = directory.settings(node).draining
    const holdUps = await readSlicer.map(controller.active.keys(), (uid) => holdUpsOf(components, uid, node))
    return { knowsDrain, holdUps: holdUps.flat() }
  })
  server.serve(listNodes, () => ({ nodes: nodeViews.all() }))
}

function situationFor(controller: Controller, workload: ReadableWorkload): Situation {
  return controller.situations.of(workload, controller.ownership.responsibilityFor(workload))
}

function inspectOne(
  components: QueryServerComponents,
  from: Member,
  uid: string,
  wanted: { instances: boolean; slots?: boolean },
): Inspection {
  const { env, catalog, controller } = components
  const { ownership, statuses, active } = controller
  const workload = catalog.get(uid)
  if (!workload || !isReadable(workload) || !mayUse(from, workload.name)) return { uid, role: 'none', instances: [] }
  const role = ownership.responsibilityFor(workload)
  // A peer that does not act for the workload has a stale status, unless the job has finished.
  const status = role !== 'none' || !active.get(uid) ? statuses.get(uid) : undefined
  const wall = workload.origin.scheduled ? Math.max(0, Math.floor(env.clock.wall())) : undefined
  const slots = wanted.slots && status && runsOnce(workload.origin) ? slotsOf(controller, workload) : undefined
  return { uid, role, status, wall, slots, instances: wanted.instances ? instancesOf(components, workload) : [] }
}

function slotsOf(controller: Controller, workload: ReadableWorkload): Inspection['slots'] {
  const situation = situationFor(controller, workload)
  const busy = new Set(situation.decisions.map(({ slot }) => slot))
  const isBlocked = (slot: string): boolean => !busy.has(slot) && situation.obstacle(slot)?.type === 'forgotten-runner'
  const states = [...statesIn(situation)].map(([slot, state]) =>
    state === 'open' && isBlocked(slot) ? 'blocked' : state,
  )
  return { version: workload.hash, states }
}

function instancesOf(components: QueryServerComponents, workload: ReadableWorkload): InstanceView[] {
  const { roster, presence, controller } = components
  const situation = situationFor(controller, workload)
  const copies = new Copies(situation)
  const live = situation.decisions.map((decision) => {
    const known =
      !copies.isLost(decision) &&
      (decision.state !== 'unsettled' || (decision.report !== undefined && presence.isOnline(decision.node)))
    const view = instanceView(roster, decision, decision.report, known)
    return known && decision.state === 'unloading' ? { ...view, state: 'stopping' as const, healthy: false } : view
  })
  const busy = new Set(situation.decisions.map(({ slot }) => slot))
  const ended = [...situation.results].flatMap(([slot, result]) => {
    if (!result || busy.has(slot) || result.round < roundOf(workload, slot)) return []
    const view = resultView(roster, workload.name, slotLabel(workload, slot, String), result)
    const state = view.reason === 'Stopped' && statesIn(situation).get(slot)
    return state === 'cancelled' || state === 'skipped' ? { ...view, message: 'it was cancelled' } : view
  })
  const { app } = workload.template.spec
  const all = [...live, ...ended].map((view) => (app === undefined ? view : { ...view, app }))
  return all.sort((a, b) => (a.slot < b.slot ? -1 : Number(a.slot > b.slot)))
}

/** The copies that are still on the node, and the slots that have left it and are not yet healthy elsewhere. */
function holdUpsOf(components: QueryServerComponents, uid: string, node: NodeId): HoldUp[] {
  const { roster, catalog, controller } = components
  const { ownership, rollouts } = controller
  const workload = catalog.get(uid)
  if (!workload || !isReadable(workload) || ownership.responsibilityFor(workload) === 'none') return []
  const situation = situationFor(controller, workload)
  const left = Object.entries(rollouts.vacated(uid)).flatMap(([slot, from]) => (from === node ? [slot] : []))
  const slots = new Set([...situation.decisions.flatMap((copy) => (copy.node === node ? [copy.slot] : [])), ...left])
  const planned = slots.size > 0 ? plan(situation).slots : []
  return [...slots].map((slot) => {
    const { state, remark, holdsUpDrain = false } = planned.find((one) => one.slot === slot) ?? {}
    const stays = state === 'resting' ? kindOf(workload.origin).whyStaysInDrain?.(workload) : undefined
    const message = stays ?? remark?.message ?? 'it is stopping'
    const label = slotLabel(workload, slot, (id) => roster.nameOf(id))
    return {
      workload: workload.name,
      slot: label,
      stuck: (state === 'troubled' || holdsUpDrain) && remark?.reason !== 'NotReady',
      message,
    }
  })
}
