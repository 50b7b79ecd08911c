import { withDevicesKept } from '../model/device-fit.ts'
import { deviceNeedsOf, type Granted } from '../model/devices.ts'
import { hasRoom, type Needs, shortfall, whyNoRoom, withInstance } from '../model/fit.ts'
import { limits } from '../model/limits.ts'
import { type Facts, type Load, type NodeId, noLoad } from '../model/node.ts'
import type { Template } from '../model/workload.ts'
import { parseDuration } from '../util/duration.ts'
import { compareRanks } from '../util/hash.ts'
import type { Rank } from './order.ts'
import type { HostState, Leftover } from './situation.ts'

// The room that waiting jobs keep from those that come after them. All times are on `Store.age`.

/** The start of a node's key. A report may name thousands of nodes, and a clash costs only some room. */
export type ShortId = string

export function shortId(node: NodeId): ShortId {
  return node.slice(0, 12)
}

/** A line of like jobs that wait for room, under the name and rank of its first. */
export interface Demand {
  uid: string
  rank: Rank
  account: string
  template: Template
  slots: number
  /** Where they would start if there were room. */
  nodes: ReadonlySet<ShortId>
  /** The nodes that are being cleared for one slot each. */
  reservations: ReadonlyMap<ShortId, Reservation>
  /** It would reserve another node if it could. */
  wantsMore: boolean
}

export interface Reservation {
  /** When the node is clear at the latest, if the timeouts there tell. */
  byMs?: number
}

export interface OwnReservation extends Reservation {
  madeAtMs: number
  /** When it was last seen that the end of the jobs there would make room. */
  seenAtMs: number
}

export type OwnReservations = ReadonlyMap<ShortId, OwnReservation>

/** Copies of one job on one node, which will give their room back. */
export interface RunningJob {
  needs: Needs
  count: number
  devices?: Granted
  endsByMs?: number
  /** Its host has yet to answer, and so may not count it in its load. */
  sent?: boolean
}

/** Allowed for a copy to be sent and started, since its `timeout` counts only from then. */
const startMs = 1000
/** If more slots than this are about to start on a node, the rest of it is looked at once they have. */
const mostStarting = 64
/** A job may show in its host's load before its owner reports it, or after. That must not end a reservation. */
const doubtMs = 2500
/** Until the other peers know of a reservation they may still fill its node. So the one that it replaces is kept this long. */
export const overlapMs = 1000
const never = Number.POSITIVE_INFINITY

/** The longest that a try can hold its room once it has started. */
export function longestRunMs({ spec }: Template): number | undefined {
  return spec.timeout === undefined ? undefined : parseDuration(spec.timeout) + parseDuration(spec.stopGrace)
}

/** Of devices it keeps only those that are free and match, so that the node's others stay open to everyone. */
function withRoomKept(facts: Facts | undefined, load: Load, needs: Needs): Load {
  const kept = withDevicesKept(facts, load, needs)
  if (!kept) return withInstance(load, needs, 1)
  const resources = { ...needs.resources, ...kept.counts }
  return { ...withInstance(load, { ...needs, resources }, 1, {}), devices: kept.devices }
}

export interface QueuedNode {
  host: HostState
  running(): RunningJob[]
  /** A reservation of it has ended so lately that the next line may not have reported its own yet. */
  wasReserved: boolean
}

/**
 * `ahead` are the demands that come first, in order. Each keeps what it can start in now, and its reservation, also one
 * that it is about to make as an earlier one ends. A job may use reserved room if it must have ended by the time that the
 * room is needed.
 */
export function leftoverOf(
  { host, running, wasReserved }: QueuedNode,
  load: Load,
  template: Template,
  ahead: Iterable<Demand>,
  nowMs: number,
): Leftover {
  const { id, facts } = host
  const node = shortId(id)
  const kept: { needs: Needs; fromMs?: number }[] = []
  const reserved: Needs[] = []
  let isPassedOn = wasReserved
  let jobs: RunningJob[] | undefined
  const reservationOf = ({ reservations, wantsMore, template: { needs } }: Demand): Reservation | undefined => {
    if (reservations.has(node) || !wantsMore || !isPassedOn) return reservations.get(node)
    jobs ??= running()
    const [byMs] = clearing({ host, running: jobs, reserved }, needs) ?? []
    return byMs === undefined ? undefined : reservationBy(byMs)
  }
  const loadFor = (job: Template): Load => {
    const endsByMs = nowMs + startMs + (longestRunMs(job) ?? never)
    const inTheWay = kept.filter(({ fromMs = nowMs }) => fromMs < endsByMs)
    return inTheWay.reduce((sum, { needs }) => withRoomKept(facts, sum, needs), load)
  }
  let own = load
  for (const demand of ahead) {
    if (!demand.nodes.has(node)) continue
    const { needs } = demand.template
    const before = kept.length
    let theirs = loadFor(demand.template)
    while (kept.length - before < demand.slots && !whyNoRoom(facts, theirs, needs)) {
      if (kept.push({ needs }) > mostStarting) return { fits: false }
      theirs = withRoomKept(facts, theirs, needs)
    }
    const reservation = kept.length - before < demand.slots && reservationOf(demand)
    if (reservation) {
      kept.push({ needs, fromMs: reservation.byMs })
      reserved.push(needs)
    } else if (demand.reservations.has(node)) isPassedOn = true
    if (kept.length === before) continue
    own = loadFor(template)
    if (whyNoRoom(facts, own, template.needs)) return { fits: false }
  }
  const wantsDevices = deviceNeedsOf(template.needs).length > 0
  return { fits: true, avoid: wantsDevices ? (own.devices?.used.slice(load.devices?.used.length) ?? []) : [] }
}

export interface Clearable {
  host: HostState
  running: RunningJob[]
  /** What is reserved there for jobs that come first. */
  reserved: Needs[]
}

/**
 * By when there is room at the latest, and how many jobs must end for that. Nothing if their ends would not do. A job that
 * was just sent, or has just ended, is not in the host's load. So the jobs that are left must leave room by themselves, too.
 */
function clearing({ host: { facts, load }, running, reserved }: Clearable, needs: Needs): [number, number] | undefined {
  let [left, byMs, ended] = [load, 0, 0]
  let jobsLeft = noLoad
  for (const job of running)
    for (let copy = 0; copy < job.count; copy++) jobsLeft = withInstance(jobsLeft, job.needs, 1)
  const withReserved = (base: Load): Load => reserved.reduce((sum, other) => withRoomKept(facts, sum, other), base)
  const fits = (): boolean =>
    !shortfall(facts?.capacity ?? {}, jobsLeft, needs) && hasRoom(facts, withReserved(left), needs)
  for (const job of running.toSorted((a, b) => compareRanks([a.endsByMs ?? never], [b.endsByMs ?? never]))) {
    for (let copy = 0; copy < job.count; copy++) {
      if (fits()) return [byMs, ended]
      left = withInstance(left, job.needs, -1, job.devices)
      jobsLeft = withInstance(jobsLeft, job.needs, -1)
      byMs = job.endsByMs ?? never
      ended++
    }
  }
  return fits() ? [byMs, ended] : undefined
}

function reservationBy(byMs: number): Reservation {
  return { byMs: byMs === never ? undefined : byMs }
}

/** The nodes that are sure to be clear soonest. Failing that it keeps those that it has, or none would ever be clear. */
export function reserve(
  needs: Needs,
  nodes: Clearable[],
  count: number,
  before: OwnReservations | undefined,
  nowMs: number,
): OwnReservations {
  const ranked = nodes.flatMap((one) => {
    const node = shortId(one.host.id)
    const old = before?.get(node)
    const found = clearing(one, needs)
    if (!found && (!old || nowMs - old.seenAtMs > doubtMs)) return []
    const [byMs, ended] = found ?? [old?.byMs ?? never, 1]
    const madeAtMs = old?.madeAtMs ?? nowMs
    const reservation = found || !old ? { ...reservationBy(byMs), madeAtMs, seenAtMs: nowMs } : old
    const isRecent = nowMs - madeAtMs < overlapMs
    // A node that has room and is not ready may be halted, and so is sure of nothing.
    const isSure = ended > 0 || one.host.load.ready !== false
    const rank = [isSure ? byMs : never, Number(!old), Number(isRecent), isSure ? ended : never, node]
    return { node, reservation, old, isRecent, rank }
  })
  ranked.sort((a, b) => compareRanks(a.rank, b.rank))
  const [best, rest] = [ranked.slice(0, count), ranked.slice(count)]
  const replaced = rest.filter(({ old }) => old).slice(0, best.filter(({ isRecent }) => isRecent).length)
  const kept = [...best, ...replaced].slice(0, limits.reservations)
  return new Map(kept.map(({ node, reservation }) => [node, reservation]))
}
