import type { Catalog } from '../catalog/catalog.ts'
import type { Host } from '../host/host.ts'
import type { Roster } from '../mesh/roster.ts'
import { conditionOf } from '../model/conditions.ts'
import { timing } from '../model/limits.ts'
import { combinationsOf, findSlot, slotCountOf, slotsOfSpec } from '../model/matrix.ts'
import type { NodeId } from '../model/node.ts'
import { nameSlots, noSuchSlot } from '../model/slot-text.ts'
import type { DecisionView, InstanceView } from '../model/views.ts'
import { roundOf, slotLabel, type Workload } from '../model/workload.ts'
import { endOf } from '../model/workload-state.ts'
import { isClosed } from '../protocol/decision.ts'
import type { Authorizer } from '../requests/authorizer.ts'
import type { Queries } from '../requests/queries/queries.ts'
import { nextEvent } from '../util/emitter.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'

export interface ListingParts {
  env: Environment
  id: NodeId
  roster: Roster
  catalog: Catalog
  queries: Queries
  authorizer: Authorizer
  /** A client has none. */
  host: Host | undefined
}

/** An instance that may have output or files. */
export interface ListedInstance {
  id: string
  node: NodeId
  slot: number | string
  try: number
  /** Whether it is not known to have ended. */
  open: boolean
  /** Whether its host has reported its exit, and so has all its output. */
  exited: boolean
  /** It ran before its job was moved with a volume, which keeps only its result. */
  beforeMove?: boolean
}

/** Where a workload runs and has run, at one moment. */
export interface InstanceListing {
  uid: string
  /** Oldest first. */
  instances: ListedInstance[]
  /** If one slot was asked for and has no instance: those that have. */
  otherSlots?: (number | string)[]
  /** The decisions that were closed without a start. */
  unstarted: string[]
  job: boolean
  /** Whether more than one slot is to be expected. */
  several: boolean
  /** Whether no further instance will come. */
  finished: boolean
  /** The message of its `Progressing` condition. */
  progress: string
  /** No peer acts for it just now, so it may have instances that are not listed. */
  unobserved?: boolean
  resourceVersion: number
}

/** With `after`, this first waits a while for something to change. */
export async function listInstances(
  parts: ListingParts,
  name: string,
  given?: string,
  after?: InstanceListing,
): Promise<InstanceListing> {
  const { roster, host, catalog } = parts
  const combinations = given === undefined ? undefined : combinationsOf(catalog.named(name)?.template?.spec)
  const slot = combinations?.labelOf(combinations.find(given ?? '') ?? '') ?? given
  const listing =
    roster.thisNode.role === 'worker' && host
      ? await listOwn(parts, host, name, after)
      : await listInMesh(parts, name, slot, after)
  if (slot === undefined) return listing
  const instances = listing.instances.filter((instance) => String(instance.slot) === slot)
  if (instances.length > 0) return { ...listing, several: false, instances }
  const otherSlots = slotsIn(listing.instances)
  if (!after) requireSlot(parts, name, slot, otherSlots)
  return { ...listing, several: false, instances, otherSlots }
}

export function slotsIn(instances: ListedInstance[]): (number | string)[] {
  return [...new Set(instances.map(({ slot }) => slot))]
}

/** For a slot that has no instance: throws unless it may get one. `started` are the slots that have. */
function requireSlot(
  { roster, catalog }: ListingParts,
  name: string,
  slot: string,
  started: (number | string)[],
): void {
  // The listing has brought a client's catalog up to date. A worker has none to go by.
  const workload = roster.thisNode.role === 'worker' ? undefined : catalog.named(name)
  const spec = workload?.template?.spec
  if (!workload || !spec) return
  if (workload.origin.kind === 'system') {
    if (!roster.hosts.some((host) => host.name === slot)) throw noSuchSlot(name, slot, started)
  } else if (workload.origin.scheduled) {
    if (new Date(slot).toJSON() !== slot) throw noSuchSlot(name, slot, started)
  } else if (findSlot(spec, slot) === undefined) {
    throw noSuchSlot(
      name,
      slot,
      slotsOfSpec(spec).map((one) => slotLabel(workload, one, String)),
    )
  }
}

/** A job's every try. Of a service, what is live, and the last of a slot in which nothing is. */
export function currentInstances({ instances, job }: InstanceListing): ListedInstance[] {
  if (job) return instances
  const latest = new Map(instances.map((instance) => [instance.slot, instance]))
  const filled = new Set(instances.flatMap(({ open, slot }) => (open ? [slot] : [])))
  return instances.filter(
    (instance) => instance.open || (!filled.has(instance.slot) && latest.get(instance.slot) === instance),
  )
}

/** Of each slot, the last instance that has ended. */
export function previousInstances({ instances }: InstanceListing): ListedInstance[] {
  return [
    ...new Map(instances.flatMap((instance) => (instance.open ? [] : [[instance.slot, instance] as const]))).values(),
  ]
}

export function nothingStarted(name: string, slot: string | undefined, listing: InstanceListing): BerthError {
  const { finished, progress, otherSlots = [] } = listing
  if (listing.unobserved) return new BerthError('unavailable', `where ${name} runs is not known: ${progress}`)
  const what = slot === undefined ? name : `slot ${JSON.stringify(slot)} of ${name}`
  const state = finished ? 'never started' : 'has not started yet'
  const why = slot === undefined && progress ? `: ${progress}` : ''
  const others = otherSlots.length > 0 ? `. You can pick ${nameSlots(otherSlots)}` : ''
  return new BerthError('not-started', `${what} ${state}${why}${others}. See: berth explain ${name}`)
}

export function leftBehind(name: string, host: string): BerthError {
  const what = `${name} ran on ${host} before it was moved, and its output and files did not move with it`
  return new BerthError('collected', `${what}. For its result, see: berth ps ${name}`)
}

async function listInMesh(
  parts: ListingParts,
  name: string,
  slot?: string,
  after?: InstanceListing,
): Promise<InstanceListing> {
  const { queries, authorizer } = parts
  // The status comes first: if it says that all is over, the lists that follow hold every instance.
  const view = await queries.workload(name, after?.resourceVersion)
  const workload = authorizer.find(name)
  const [decisions, instances] = await Promise.all([queries.decisions({ workload: name }), queries.instances(name)])
  const { origin, template, uid } = workload
  const current = view.uid === uid && view.generation === workload.version.generation
  const job = origin.kind === 'job'
  const isLastTry = (instance: InstanceView): boolean =>
    String(instance.slot) === slot &&
    instance.state === 'exited' &&
    ((instance.reason === 'Exited' && instance.exitCode === 0) || instance.try > (template?.spec.retries ?? 0))
  return {
    uid,
    job,
    instances: mergeInstances(workload, decisions, instances),
    unstarted: decisions.flatMap((decision) => (!isClosed(decision.state) || decision.started ? [] : decision.id)),
    several: origin.scheduled || slotCountOf(template?.spec ?? {}) > 1,
    finished: job && ((current && !origin.scheduled && endOf(view) !== undefined) || instances.some(isLastTry)),
    progress: conditionOf(view.status, 'Progressing')?.message ?? '',
    unobserved: conditionOf(view.status, 'Ready')?.status === 'Unknown',
    resourceVersion: view.status.resourceVersion,
  }
}

/** Decisions give the earlier tries. Instances give the results, which outlive the peer that decided. */
function mergeInstances(workload: Workload, decisions: DecisionView[], instances: InstanceView[]): ListedInstance[] {
  const merged = new Map<string, ListedInstance>()
  const listed = new Set(instances.map(({ id }) => id))
  const combinations = combinationsOf(workload.template?.spec)
  for (const decision of decisions) {
    const { id, uid, round, started, nodeId, slot, try: tryNumber } = decision
    const open = !isClosed(decision.state)
    // A schedule's older runs have left its history, and their output is gone or about to go.
    const forgotten = workload.origin.scheduled && !open && !instances.some((instance) => instance.slot === slot)
    const key = combinations ? combinations.withLabel(String(slot)) : String(slot)
    // A combination that was taken out of the matrix is no part of the job any more.
    const isCurrent = key === undefined ? open : round === roundOf(workload, key)
    if (uid !== workload.uid || !(isCurrent || (listed.has(id) && !open)) || forgotten) continue
    if (open || started || listed.has(id))
      merged.set(id, { id, node: nodeId, slot, try: tryNumber, open, exited: decision.state === 'ended' })
  }
  const decidedFor = new Map(decisions.map(({ id, uid }) => [id, uid]))
  for (const { id, nodeId, slot, try: tryNumber, state } of instances) {
    if (decidedFor.get(id) === workload.uid) continue
    const exited = state === 'exited'
    // A move gives the old workload's results to a new one, which is pinned to another node.
    const beforeMove = exited && (decidedFor.has(id) || workload.origin.nodes?.includes(nodeId) === false)
    merged.set(id, { id, node: nodeId, slot, try: tryNumber, open: !exited, exited, beforeMove })
  }
  return [...merged.values()]
}

/** A worker knows only what it runs. */
async function listOwn(
  { env, id: node, catalog }: ListingParts,
  host: Host,
  name: string,
  after?: InstanceListing,
): Promise<InstanceListing> {
  if (after) await nextEvent(env.clock, host.instances.changed, ({ workload }) => workload === name, timing.heartbeatMs)
  const own = host.instances.all().filter(({ workload }) => workload === name)
  const known = own[0] ?? (after && !catalog.isGone(after.uid) ? after : undefined)
  if (!known) throw new BerthError('not-found', `this worker does not run "${name}". Ask on a peer or a client`)
  const instances = own.map(({ id, slot, slotLabel = slot, phase, try: tryNumber }) => ({
    id,
    node,
    slot: slotLabel,
    try: tryNumber,
    open: phase !== 'ended',
    exited: phase === 'ended',
  }))
  const { uid, job } = known
  const finished = job && !instances.some(({ open }) => open)
  return { uid, job, instances, unstarted: [], several: false, finished, progress: '', resourceVersion: 0 }
}
