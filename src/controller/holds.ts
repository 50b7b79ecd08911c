import type { Catalog } from '../catalog/catalog.ts'
import type { Results } from '../catalog/results.ts'
import { covers, startOrder } from '../model/after.ts'
import { timing } from '../model/limits.ts'
import type { ReadableWorkload, Template, Workload } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import { type Dependency, type Hold, holdOf } from '../scheduler/hold.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import { hasEnded, type Plan } from '../scheduler/plan.ts'
import type { Situation } from '../scheduler/situation.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { DependencyStatuses, type DependencyStatusesParts } from './dependency-statuses.ts'
import type { Queue } from './queue.ts'

export interface HoldsParts extends DependencyStatusesParts {
  catalog: Catalog
  results: Results
  queue: Queue
}

const never = Number.POSITIVE_INFINITY

/** Drives `scheduler/hold.ts`: gathers what `after` names, wakes those that wait, and records each release. */
export class Holds {
  private readonly statuses: DependencyStatuses
  /** The names that each held workload waits for, and the reverse. */
  private readonly awaited = new Map<string, string[]>()
  private readonly waiters = new Map<string, Set<string>>()

  constructor(private readonly parts: HoldsParts) {
    const { catalog, statuses, queue } = parts
    const wake = (name: string | undefined): void => {
      for (const uid of this.waiters.get(name ?? '') ?? []) queue.add(uid)
    }
    this.statuses = new DependencyStatuses(parts)
    this.statuses.changed.on(wake)
    for (const changed of [catalog.changed, statuses.changed]) {
      changed.on((uid) => this.waiters.size > 0 && wake(catalog.get(uid)?.name))
    }
  }

  /** `decisions` are its open ones. */
  of(workload: ReadableWorkload, decisions: Decision[]): Hold | undefined {
    const { catalog } = this.parts
    const { name, template, version, origin } = workload
    if (!catalog.releases.isHeld(workload) || this.hasBegun(workload, decisions)) return undefined
    const marks = new Map(version.marks?.map((mark) => [mark.name, mark]))
    const dependencies = [...new Set(template.spec.after)].map((other) => ({
      ...this.dependency(other),
      mark: marks.get(other),
    }))
    const hold = holdOf(dependencies, () => {
      const { cycle } = startOrder(
        [name],
        (other) => (other === name ? template : catalog.named(other)?.template)?.spec.after,
      )
      return cycle?.[0] === name ? cycle : undefined
    })
    return (
      hold && { ...hold, fallback: kindOf(origin).rollsOut ? this.releasedPrevious(workload, decisions) : undefined }
    )
  }

  /** Records the release in the commit that first acts on it. One with nothing to start waits anew when it has. */
  release(tx: FencedTransaction, { workload, hold, deleted, decisions }: Situation, plan: Plan): void {
    const { releases } = this.parts.catalog
    const { template, version } = workload
    if (!template.spec.after || hold || deleted || version.suspended || plan.slots.every(hasEnded)) return
    if (!releases.isHeld(workload) && releases.get(workload.uid)?.template === template.hash) return
    // A record of a later generation, whose version has yet to arrive, would beat this one.
    if ((releases.get(workload.uid)?.generation ?? 0) > version.generation) return
    const previous = this.releasedPrevious(workload, decisions)?.hash
    releases.record(tx, workload, { generation: version.generation, template: template.hash, previous })
  }

  /** Notes what a reconcile has left the workload waiting for. Returns in how many milliseconds to look again. */
  watch({ workload, hold }: Situation, plan: Plan): number {
    const { uid, template } = workload
    this.clear(uid)
    if (!hold || plan.slots.every(hasEnded)) return never
    const names = template.spec.after ?? []
    this.awaited.set(uid, names)
    for (const name of names) this.waiters.set(name, (this.waiters.get(name) ?? new Set<string>()).add(uid))
    void this.refresh(workload)
    return timing.heartbeatMs
  }

  /** Resolves once the peers that act for what it names have been asked. */
  async refresh(workload: ReadableWorkload): Promise<void> {
    const { catalog } = this.parts
    if (!catalog.releases.isHeld(workload)) return
    await this.statuses.refresh((workload.template.spec.after ?? []).flatMap((name) => catalog.named(name) ?? []))
  }

  clear(uid: string): void {
    for (const name of this.awaited.get(uid) ?? []) {
      const waiters = this.waiters.get(name)
      if (waiters?.delete(uid) && waiters.size === 0) this.waiters.delete(name)
    }
    this.awaited.delete(uid)
  }

  private dependency(name: string): Dependency {
    const { catalog, results } = this.parts
    const named = catalog.named(name)
    // A node that has pruned it gives the next workload of its name an incarnation that this one seems to have reached.
    const closed = named !== undefined && catalog.closings.isClosed(named)
    const workload = closed ? undefined : named
    return {
      name,
      workload,
      closed,
      deleting: workload !== undefined && catalog.tombstone(workload.uid) !== undefined,
      incarnation: catalog.nextIncarnation(name) - 1,
      results: workload?.origin.kind === 'job' ? results.of(workload) : new Map(),
      status: workload && this.statuses.get(workload),
    }
  }

  /** A copy shows a release whose record was lost with its owner, or that `after` was added to what already ran. */
  private hasBegun({ uid, template }: ReadableWorkload, decisions: Decision[]): boolean {
    const sinceGeneration = this.parts.catalog.releases.get(uid)?.generation ?? 0
    return decisions.some((copy) => copy.template === template.hash && copy.generation > sinceGeneration)
  }

  private releasedPrevious({ uid, previous }: Workload, decisions: Decision[]): Template | undefined {
    if (!previous?.spec.after || covers(this.parts.catalog.releases.get(uid), previous.hash)) return previous
    return decisions.some(({ template }) => template === previous.hash) ? previous : undefined
  }
}
