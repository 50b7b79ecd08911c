import { limits } from '../model/limits.ts'
import { queueRank, type Standing } from '../scheduler/order.ts'
import type { Demand, RunningJob, ShortId } from '../scheduler/reservations.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { QueueReport } from '../wire/queue.ts'
import type { OwnJob } from './running-jobs.ts'

// One peer's part of the queue, to the wire and back. Times here are on the reader's or writer's own `Store.age`.

export type OwnDemand = Demand & Standing

type Known = Pick<Demand, 'template' | 'account'>

export interface PeerQueue {
  demands: Demand[]
  /** All that its jobs wait for. */
  nodes: Set<ShortId>
  running: Map<ShortId, RunningJob[]>
  use: Map<string, number>
  /** The workloads that it names, and that have yet to arrive here. */
  unknown: Set<string>
}

/** Where not all lines fit, each account has this many before any has more. */
const linesPerAccount = 16

function firstLines(ordered: OwnDemand[]): OwnDemand[] {
  const counts = new Map<string, number>()
  const [first, rest]: [OwnDemand[], OwnDemand[]] = [[], []]
  for (const demand of ordered) {
    const count = counts.get(demand.account) ?? 0
    counts.set(demand.account, count + 1)
    ;(count < linesPerAccount ? first : rest).push(demand)
  }
  return first.concat(rest).slice(0, limits.queueLines)
}

/** What is past a limit is left out, so that another peer's job may pass it, and none waits in vain. */
export function writeReport(
  ordered: OwnDemand[],
  jobs: Iterable<[ShortId, OwnJob[]]>,
  use: Map<string, number>,
  nowMs: number,
): QueueReport {
  const from = (atMs: number | undefined): number | undefined => atMs && Math.max(0, atMs - nowMs)
  const sets = new Map<string, { index: number; nodes: ShortId[] }>()
  let room: number = limits.queueNodes
  const lines = firstLines(ordered).map((line) => {
    const { uid, priority, use, time, template, slots, nodes: all, reservations, wantsMore } = line
    const nodes = [...(all.size <= room || sets.has([...all].join()) ? all : reservations.keys())]
    const key = nodes.join()
    const set = sets.get(key) ?? { index: sets.size, nodes }
    if (!sets.has(key)) room -= nodes.length
    sets.set(key, set)
    const reserved = [...reservations]
      .slice(0, Math.max(1, room))
      .map(([node, { byMs }]) => ({ node, inMs: from(byMs) }))
    room -= reserved.length
    return {
      uid,
      priority,
      use,
      time,
      template: template.hash,
      slots,
      nodes: set.index,
      reservations: reserved,
      wantsMore,
    }
  })
  const running: QueueReport['running'] = []
  for (const [node, all] of jobs) {
    for (const { uid, template, count, devices, endsByMs, sent } of all)
      running.push({ node, uid, template, count, devices, endsInMs: from(endsByMs), sent: sent || undefined })
    if (running.length >= limits.queueRunning) break
  }
  const nodeSets = [...sets.values()].map(({ nodes }) => nodes)
  return { lines, nodeSets, running: running.slice(0, limits.queueRunning), use: [...use] }
}

export function readReport(
  report: QueueReport,
  heardAtMs: number,
  lookUp: (uid: string, hash: string) => Known | undefined,
): PeerQueue {
  const unknown = new Set<string>()
  const find = ({ uid, template }: { uid: string; template: string }): Known | undefined =>
    lookUp(uid, template) ?? void unknown.add(uid)
  const at = (inMs: number | undefined): number | undefined => (inMs === undefined ? undefined : heardAtMs + inMs)
  const sets = report.nodeSets.map((nodes) => new Set(nodes))
  const demands = report.lines.flatMap((line): Demand[] => {
    const [known, nodes] = [find(line), sets[line.nodes]]
    const reservations = new Map(line.reservations.map(({ node, inMs }) => [node, { byMs: at(inMs) }]))
    const { uid, slots, wantsMore = false } = line
    return known && nodes ? [{ ...known, uid, rank: queueRank(line), slots, nodes, reservations, wantsMore }] : []
  })
  const running = new LazyMap<ShortId, RunningJob[]>(() => [])
  for (const job of report.running) {
    const { node, count, devices, endsInMs, sent } = job
    const needs = find(job)?.template.needs
    if (needs) running.of(node).push({ needs, count, devices, endsByMs: at(endsInMs), sent })
  }
  // Reserved nodes come first, since a long list of the jobs on them is cut short.
  const reserved = report.lines.flatMap(({ reservations }) => reservations.map(({ node }) => node))
  const nodes = new Set(reserved.concat(report.nodeSets.flat()))
  return { demands, nodes, running, use: new Map(report.use), unknown }
}

/** All but the times, which change by themselves. */
export function contentOf(part: unknown): string {
  return JSON.stringify(part, (key, value: unknown) => (key === 'inMs' || key === 'endsInMs' ? typeof value : value))
}
