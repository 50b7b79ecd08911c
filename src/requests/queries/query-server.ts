import { runsOnce } from '../../catalog/workload-index.ts'
import type { Dialer } from '../../mesh/dialer.ts'
import type { Directory } from '../../mesh/directory.ts'
import { timing } from '../../model/limits.ts'
import { mayUse, type NodeId, requireTrusted, requireUse } from '../../model/node.ts'
import type { DecisionView, HoldUp } from '../../model/views.ts'
import { isReadable, readWorkload, slotLabel } from '../../model/workload.ts'
import type { Decision } from '../../protocol/decision.ts'
import { explain as explainPlan } from '../../scheduler/explain.ts'
import { kindOf } from '../../scheduler/kinds/index.ts'
import { plan } from '../../scheduler/planner.ts'
import { within } from '../../util/clock.ts'
import { BerthError } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import {
  activeJobsPerCall,
  explain,
  listActiveJobs,
  listDecisions,
  listHoldUps,
  listNodes,
  settleNow,
} from '../../wire/queries.ts'
import { latestDecisions } from './decision-pages.ts'
import { type InspectionServerComponents, serveInspections, situationFor } from './inspection-server.ts'
import type { NodeViews } from './node-views.ts'
import { decisionView } from './views.ts'

export interface QueryServerComponents extends InspectionServerComponents {
  directory: Directory
  dialer: Dialer
  nodeViews: NodeViews
}

/** Serves the queries that only a peer can answer, for this node's API and for other nodes'. */
export function serveQueries(components: QueryServerComponents): void {
  serveInspections(components)
  serveActiveJobs(components)
  serveDecisions(components)
  serveExplanations(components)
  serveHoldUps(components)
  components.server.serve(listNodes, () => ({ nodes: components.nodeViews.all() }))
}

function serveActiveJobs({ server, catalog, readSlicer, controller }: QueryServerComponents): void {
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
}

function serveDecisions({ server, roster, dialer, readSlicer, controller }: QueryServerComponents): void {
  const { decisions, poller } = controller
  const viewsOf = (list: Decision[]): Promise<DecisionView[]> =>
    readSlicer.map(list, (one) => decisionView(roster, one))
  const unsettled = (): Decision[] => decisions.nodes().flatMap((node) => decisions.inState('unsettled', node))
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
}

function serveExplanations({ env, server, catalog, readSlicer, controller }: QueryServerComponents): void {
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
}

function serveHoldUps(components: QueryServerComponents): void {
  const { server, directory, readSlicer, controller } = components
  server.serve(listHoldUps, async ({ from, body: { node } }) => {
    requireTrusted(from, 'drain a node')
    const knowsDrain = directory.settings(node).draining
    const holdUps = await readSlicer.map(controller.active.keys(), (uid) => holdUpsOf(components, uid, node))
    return { knowsDrain, holdUps: holdUps.flat() }
  })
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
