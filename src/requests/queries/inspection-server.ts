import type { Catalog } from '../../catalog/catalog.ts'
import { runsOnce } from '../../catalog/workload-index.ts'
import type { Controller } from '../../controller/controller.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { timing } from '../../model/limits.ts'
import { type Member, mayUse } from '../../model/node.ts'
import type { InstanceView } from '../../model/views.ts'
import { isReadable, type ReadableWorkload, roundOf, slotLabel } from '../../model/workload.ts'
import { Copies } from '../../scheduler/copies.ts'
import { statesIn } from '../../scheduler/kinds/job.ts'
import type { Situation } from '../../scheduler/situation.ts'
import { nextEvent } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { type Inspection, inspect, pollStatuses } from '../../wire/queries.ts'
import { instanceView, resultView } from './views.ts'

/** How long an `inspect` waits for a change. It is well within a call's time-out. */
const watchMs = timing.callMs / 2

export interface InspectionServerComponents {
  env: Environment
  server: Server
  roster: Roster
  presence: Presence
  catalog: Catalog
  readSlicer: TimeSlicer
  controller: Controller
}

/** Gives the status and the instances of workloads, as this peer knows them. */
export function serveInspections(components: InspectionServerComponents): void {
  const { env, server, readSlicer, controller } = components
  const { statuses, waiting, queue } = controller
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
}

export function situationFor(controller: Controller, workload: ReadableWorkload): Situation {
  return controller.situations.of(workload, controller.ownership.responsibilityFor(workload))
}

function inspectOne(
  components: InspectionServerComponents,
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

function instancesOf(components: InspectionServerComponents, workload: ReadableWorkload): InstanceView[] {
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
