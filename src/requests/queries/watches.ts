import type { Catalog } from '../../catalog/catalog.ts'
import type { Replication } from '../../mesh/replication.ts'
import { timing } from '../../model/limits.ts'
import { mayUse } from '../../model/node.ts'
import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { pause } from '../../util/clock.ts'
import { Emitter, nextEvent } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import { hasCode } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Principal } from '../principal.ts'
import type { Inspected, Inspector } from './inspector.ts'
import { collect, type Listing, type Listings } from './listings.ts'
import { type Change, Snapshot } from './snapshot.ts'
import type { WorkloadFilter, WorkloadSelector } from './workload-selector.ts'

const leastRestMs = 25

/** Reads what there is now, and gives the differences from the last time. */
type Look<T> = () => AsyncIterable<Change<T>[]> | Promise<Change<T>[]>[]

interface Subject<T> {
  instances: boolean
  list(filter: WorkloadFilter): Promise<Listing<T>>
  objectsOf(inspected: Inspected): T[]
  keyOf(object: T): string
}

export interface WatchesComponents {
  env: Environment
  catalog: Catalog
  replication: Replication
  readSlicer: TimeSlicer
  principal: Principal
  selector: WorkloadSelector
  inspector: Inspector
  listings: Listings
  isWorker: boolean
  /** Fires when a status or an instance changes on this node. */
  localChanges: Emitter
}

/** A watch is a list, and then the differences between one look and the next, so nothing piles up for a slow reader. */
export class Watches {
  constructor(private readonly components: WatchesComponents) {}

  workloads(filter: WorkloadFilter, signal: AbortSignal): AsyncGenerator<Change<WorkloadView>[]> {
    const { listings, inspector } = this.components
    const subject: Subject<WorkloadView> = {
      instances: false,
      list: (given) => listings.workloads(given),
      objectsOf: (inspected) => [inspector.view(inspected)],
      keyOf: ({ uid }) => uid,
    }
    return filter.workload === undefined ? this.many(subject, filter, signal) : this.few(subject, filter, signal)
  }

  instances(filter: WorkloadFilter, signal: AbortSignal): AsyncGenerator<Change<InstanceView>[]> {
    const { listings, isWorker } = this.components
    const subject: Subject<InstanceView> = {
      instances: true,
      list: (given) => listings.instances(given),
      objectsOf: ({ found }) => found?.instances ?? [],
      keyOf: ({ id }) => id,
    }
    return filter.workload === undefined && !isWorker
      ? this.many(subject, filter, signal)
      : this.few(subject, filter, signal)
  }

  /** For one name, or a worker's own instances: each look is a whole listing. */
  private async *few<T>(
    { list, keyOf }: Subject<T>,
    filter: WorkloadFilter,
    signal: AbortSignal,
  ): AsyncGenerator<Change<T>[]> {
    const snapshot = new Snapshot(keyOf, this.components.readSlicer)
    yield await snapshot.replace('', await collect(await list(filter)))
    yield [{ type: 'synced' }]
    const noneIfGone = (error: unknown): T[] | Promise<never> =>
      hasCode(error, 'not-found') ? [] : Promise.reject(error)
    yield* this.repeat(
      () => [
        list(filter)
          .then(collect)
          .catch(noneIfGone)
          .then((now) => snapshot.replace('', now)),
      ],
      signal,
    )
  }

  /** A finished job is looked at again only when its records change, so a look costs no more as history grows. */
  private async *many<T>(
    subject: Subject<T>,
    filter: WorkloadFilter,
    signal: AbortSignal,
  ): AsyncGenerator<Change<T>[]> {
    const { catalog, replication, readSlicer, principal, selector, inspector } = this.components
    const snapshot = new Snapshot(subject.keyOf, readSlicer)
    const unfinished = new Set<string>()
    const changed = new Set<string>()
    async function* differences(pages: AsyncIterable<Inspected[]>): AsyncGenerator<Change<T>[]> {
      for await (const page of pages) {
        for (const one of page) {
          if (inspector.hasFinished(one)) unfinished.delete(one.workload.uid)
          else unfinished.add(one.workload.uid)
        }
        const objects = await readSlicer.map(page, subject.objectsOf)
        yield (
          await Promise.all(page.map(({ workload }, at) => snapshot.replace(workload.uid, objects[at] ?? [])))
        ).flat()
      }
    }
    async function* look(): AsyncGenerator<Change<T>[]> {
      await replication.refresh()
      for (const uid of changed) unfinished.add(uid)
      changed.clear()
      const found = await readSlicer.map([...unfinished], (uid) => {
        const { name = '', template } = catalog.get(uid) ?? {}
        return { uid, name, app: template?.spec.app }
      })
      const isWatched = ({ name, app }: { name: string; app?: string }): boolean =>
        name !== '' && mayUse(principal, name) && name.startsWith(filter.prefix ?? '') && app === (filter.app ?? app)
      for (const { uid } of found.filter((one) => !isWatched(one))) {
        unfinished.delete(uid)
        yield await readSlicer.run(() => snapshot.replace(uid, []))
      }
      yield* differences(inspector.pages([found.filter(isWatched)], subject))
    }
    const stopListening = catalog.changed.on((uid) => changed.add(uid))
    try {
      const { entries, omittedJobs } = await selector.select(filter)
      yield* differences(inspector.pages(entries, subject))
      yield [{ type: 'synced', omittedJobs }]
      yield* this.repeat(look, signal)
    } finally {
      stopListening()
    }
  }

  private async *repeat<T>(look: Look<T>, signal: AbortSignal): AsyncGenerator<Change<T>[]> {
    const { env, catalog, localChanges } = this.components
    const woken = new Emitter()
    let stale = true
    const wake = (): void => {
      stale = true
      woken.emit()
    }
    const stops = [catalog.changed.on(wake), localChanges.on(wake)]
    try {
      while (!signal.aborted) {
        // What another peer owns gives no signal here.
        if (!stale) await nextEvent(env.clock, woken, () => true, timing.heartbeatMs)
        if (signal.aborted) return
        stale = false
        const startMs = env.clock.now()
        try {
          yield* look()
        } catch (error) {
          // The next look finds whatever this one missed.
          if (!hasCode(error, 'busy')) throw error
        }
        // However busy the mesh, one watcher takes about a fifth of the time that there is for reads at most.
        await pause(env.clock, Math.min(Math.max(leastRestMs, 4 * (env.clock.now() - startMs)), timing.callMs))
      }
    } finally {
      for (const stop of stops) stop()
    }
  }
}
