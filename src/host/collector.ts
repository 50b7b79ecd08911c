import type { Catalog } from '../catalog/catalog.ts'
import { addFinalizers } from '../catalog/finalizers.ts'
import { limits } from '../model/limits.ts'
import type { Store } from '../store/store.ts'
import { orderedKey, type Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import type { Cancel } from '../util/clock.ts'
import { type Environment, taskFailures } from '../util/environment.ts'
import { Task } from '../util/task.ts'
import { deviceRunsOf } from './devices/hooks.ts'
import { type Instance, subjectOf } from './instance.ts'
import type { Instances } from './instances.ts'
import type { Runtime } from './runtime.ts'

export interface CollectorParts {
  env: Environment
  store: Store
  catalog: Catalog
  instances: Instances
  runtime: Runtime
}

/** A folder that cannot be removed goes to the back for this long, so that it holds up no other. */
const retryMs = 60_000
const removing = 'removing a working folder'

/** Deletes the output and working folder of ended instances: when their workload is gone, or else after `keepFor`. */
export class Collector {
  /** By `Store.age` at which it is due, then the id. */
  private readonly due: Table<string>
  /** By uid, then the id: its key in `due`. */
  private readonly kept: Table<string>
  private readonly task: Task
  private next?: { atMs: number; cancel: Cancel }

  constructor(private readonly parts: CollectorParts) {
    const { env, store, catalog, instances } = parts
    this.due = store.table('collect')
    this.kept = store.table('kept')
    this.task = new Task(env, 'collecting', () => this.collect())
    instances.retired.on((tx, instance) =>
      this.keep(tx, instance, catalog.isGone(instance.uid) ? 0 : instance.keepForMs),
    )
    addFinalizers(env, parts, 'to-hasten', [(uid) => this.expire(uid)])
    void this.task.wake()
  }

  /** Whether its output and files have yet to be removed. */
  keeps({ id, uid }: Instance): boolean {
    return this.kept.get(`${uid}/${id}`) !== undefined
  }

  /** Makes them due now, whatever its `keepFor`. */
  hasten(tx: Transaction, instance: Instance): void {
    const atMs = Number.parseInt(this.kept.get(`${instance.uid}/${instance.id}`) ?? '0', 16)
    if (atMs > this.parts.store.age()) this.reschedule(tx, instance, 0)
  }

  private keep(tx: Transaction, { id, uid }: Pick<Instance, 'id' | 'uid'>, forMs: number): void {
    const atMs = this.parts.store.age() + forMs
    const key = `${orderedKey(atMs)}/${id}`
    this.due.put(tx, key, id)
    this.kept.put(tx, `${uid}/${id}`, key)
    tx.after(() => this.wakeAt(atMs))
  }

  private reschedule(tx: Transaction, instance: Pick<Instance, 'id' | 'uid'>, inMs: number): void {
    const dueKey = this.kept.get(`${instance.uid}/${instance.id}`)
    if (!dueKey) return
    this.due.delete(tx, dueKey)
    this.keep(tx, instance, inMs)
  }

  /** A finalizer: makes all of a deleted workload's instances due now. */
  private async expire(uid: string): Promise<(tx: Transaction) => void> {
    const rows = await this.kept.scan({ prefix: `${uid}/` })
    return (tx) => {
      for (const [key] of rows) this.reschedule(tx, { uid, id: key.slice(uid.length + 1) }, 0)
    }
  }

  private wakeAt(atMs: number): void {
    const { env, store } = this.parts
    if (this.next && this.next.atMs <= atMs) return
    this.next?.cancel()
    const cancel = env.clock.after(Math.max(0, atMs - store.age()), () => {
      this.next = undefined
      void this.task.wake()
    })
    this.next = { atMs, cancel }
  }

  private async collect(): Promise<void> {
    const { store, instances } = this.parts
    await store.synced()
    const rows = await this.due.scan({ limit: limits.page })
    for (const [key, id] of rows) {
      // It may have been made due anew since the scan.
      if (this.due.get(key) === undefined) continue
      const atMs = Number.parseInt(key, 16)
      if (atMs > store.age()) return this.wakeAt(atMs)
      if (await this.remove(id)) store.commit((tx) => this.noteCollected(tx, key, id))
      else store.commit((tx) => this.postpone(tx, key, instances.get(id)))
    }
    if (rows.length === limits.page) void this.task.wake()
  }

  private async remove(id: string): Promise<boolean> {
    const { env, runtime, instances } = this.parts
    try {
      for (const run of deviceRunsOf(instances.get(id))) await runtime.remove(run)
      await runtime.remove(id)
      taskFailures(env).clear(removing, id)
      return true
    } catch (error) {
      taskFailures(env).failed(removing, error, id)
      return false
    }
  }

  private postpone(tx: Transaction, dueKey: string, instance: Instance): void {
    this.due.delete(tx, dueKey)
    this.reschedule(tx, instance, retryMs)
  }

  private noteCollected(tx: Transaction, dueKey: string, id: string): void {
    const { instances } = this.parts
    const instance = instances.get(id)
    const request = instances.placeRequests.get(id)
    for (const key of [dueKey, this.kept.get(`${instance.uid}/${id}`) ?? dueKey]) this.due.delete(tx, key)
    this.kept.delete(tx, `${instance.uid}/${id}`)
    if (instance.collected) return
    if (request) instances.placeRequests.put(tx, id, { ...request, version: undefined })
    instances.put(tx, { ...instance, collected: true })
    tx.log({ type: 'instance.collected', ...subjectOf(instance) })
  }
}
