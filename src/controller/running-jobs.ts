import type { Catalog } from '../catalog/catalog.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Granted } from '../model/devices.ts'
import type { NodeId } from '../model/node.ts'
import { templateIn, type Workload } from '../model/workload.ts'
import { type Decision, isClosed } from '../protocol/decision.ts'
import { accountOf, EndedUse, nodeShareOf, useOf } from '../scheduler/recent-use.ts'
import { longestRunMs, type RunningJob, type ShortId, shortId } from '../scheduler/reservations.ts'
import type { Store } from '../store/store.ts'
import type { Environment } from '../util/environment.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { Decisions } from './decisions.ts'

export interface RunningJobsParts {
  env: Environment
  store: Store
  roster: Roster
  directory: Directory
  catalog: Catalog
  decisions: Decisions
}

export interface OwnJob extends RunningJob {
  uid: string
  template: string
}

function joined(a: Granted = {}, b: Granted = {}): Granted {
  const kinds = new LazyMap<string, string[]>(() => [])
  for (const [kind, ids] of [...Object.entries(a), ...Object.entries(b)]) kinds.of(kind).push(...ids)
  return Object.fromEntries(kinds)
}

/** The jobs that this peer has placed: when they will have ended, and what each account has used through them. */
export class RunningJobs {
  private readonly ended = new EndedUse()

  constructor(private readonly parts: RunningJobsParts) {}

  start(): void {
    const { store, catalog, decisions } = this.parts
    decisions.changed.on((decision) => {
      if (!decision.job || !isClosed(decision.state) || decision.report?.state !== 'ended') return
      const workload = catalog.get(decision.uid)
      if (workload) this.ended.add(this.accountOf(workload), this.useOf(decision), store.age())
    })
  }

  accountOf(workload: Workload): string {
    return accountOf(workload, this.parts.roster.known(workload.author.id))
  }

  /** Slots that still run count for as long as they have. */
  use(): Map<string, number> {
    const { store, catalog, decisions } = this.parts
    const byUid = new Map<string, number>()
    for (const decision of decisions.all()) {
      if (decision.job && decision.startedAtMs !== undefined)
        byUid.set(decision.uid, (byUid.get(decision.uid) ?? 0) + this.useOf(decision))
    }
    const running = [...byUid].flatMap(([uid, use]): [string, number][] => {
      const workload = catalog.get(uid)
      return workload ? [[this.accountOf(workload), use]] : []
    })
    return this.ended.with(running, store.age())
  }

  /** Copies of one job that end within the same second are given as one. */
  on(node: NodeId): OwnJob[] {
    const { store, catalog, decisions } = this.parts
    const groups = new Map<string, OwnJob>()
    for (const decision of decisions.on(node)) {
      const { uid, template, needs, state, report, job } = decision
      if (!job) continue
      const known = templateIn(catalog.get(uid), template)
      const runMs = known && longestRunMs(known)
      const endsByMs = runMs === undefined ? undefined : store.age() - this.ranMs(decision) + runMs
      const sent = state === 'sent' && !report
      const key = `${uid} ${template} ${sent} ${!report?.devices} ${endsByMs && Math.floor(endsByMs / 1000)}`
      const group = groups.get(key) ?? { uid, template, needs, sent, endsByMs, count: 0 }
      group.count++
      if (report?.devices) group.devices = joined(group.devices, report.devices)
      groups.set(key, group)
    }
    return [...groups.values()]
  }

  *onEach(nodes: Iterable<ShortId>): Generator<[ShortId, OwnJob[]]> {
    const used = new Map(this.parts.decisions.nodes().map((node) => [shortId(node), node]))
    for (const short of nodes) {
      const node = used.get(short)
      if (node) yield [short, this.on(node)]
    }
  }

  private useOf(decision: Decision): number {
    const capacity = this.parts.directory.facts(decision.node)?.capacity ?? {}
    return useOf(nodeShareOf(decision.needs, capacity), this.ranMs(decision))
  }

  /** A short job may end before any report has said that it runs. */
  private ranMs({ startedAtMs, madeAt }: Decision): number {
    const { env, store } = this.parts
    return Math.max(0, startedAtMs === undefined ? Math.floor(env.clock.wall() - madeAt) : store.age() - startedAtMs)
  }
}
