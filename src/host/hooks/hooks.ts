import type { Heartbeats } from '../../mesh/heartbeats.ts'
import type { Actor } from '../../model/node.ts'
import type { Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import { Mutex } from '../../util/mutex.ts'
import { type DeviceHooksParts, runDeviceHooks } from '../devices/hooks.ts'
import { type EndingParts, end } from '../ending.ts'
import type { HookName, Instance } from '../instance.ts'
import { variablesOf } from '../launch.ts'
import { type HookOutcome, runHook } from './run.ts'

export interface HooksParts extends EndingParts, DeviceHooksParts {
  heartbeats: Heartbeats
}

/** Runs the node's hooks, one at a time, and knows whether the node is ready. */
export class Hooks {
  private readonly meta: Table<string>
  private halt?: string
  private readonly turns = new Mutex()

  constructor(private readonly parts: HooksParts) {
    this.meta = parts.store.table('meta')
    this.halt = this.meta.get('halt')
  }

  /** Why the node takes no work, if it takes none. */
  whyNotReady(): string | undefined {
    const [owing] = this.parts.instances.owingHooks()
    return this.halt ?? (owing && `${owing.hook?.name} is running for ${owing.workload}`)
  }

  endHalt(actor: Actor): void {
    const { store, roster, heartbeats, instances } = this.parts
    if (this.halt === undefined) return
    store.commit((tx) => {
      this.meta.delete(tx, 'halt')
      tx.log({ type: 'node.changed', actor, node: roster.thisNode.name, nodeId: roster.thisNode.id, ready: true })
    })
    this.halt = undefined
    instances.touch()
    heartbeats.announce('peers')
  }

  /**
   * Runs the hooks that the instance owes, or on `signal` stops them: the node's, and then its devices'. The node's
   * `beforePlace` may end the instance when it fails.
   */
  async run(id: string, name: HookName, signal?: AbortSignal): Promise<void> {
    const { instances } = this.parts
    const isOwed = (): boolean => instances.get(id).hook?.name === name
    if (isOwed()) {
      await this.turns.run(async () => {
        while (isOwed()) await this.attempt(instances.get(id), name, signal)
      })
    }
    if (instances.get(id).deviceHooks) await runDeviceHooks(this.parts, id, name, signal)
  }

  private async attempt(instance: Instance, name: HookName, signal?: AbortSignal): Promise<void> {
    const { parts } = this
    const attempt = instance.hook?.attempt ?? 0
    const run = { id: `${instance.id}.${name === 'beforePlace' ? 'before' : 'after'}`, attempt }
    const outcome = await runHook(parts, run, parts.nodeFile().hooks[name], variablesOf(parts, instance), signal)
    await parts.store.commitEventually((tx) => {
      const latest = parts.instances.get(instance.id)
      if (outcome.again) parts.instances.put(tx, { ...latest, hook: { name, attempt: attempt + 1 } })
      else this.finish(tx, latest, name, outcome)
    })
  }

  private finish(tx: Transaction, instance: Instance, name: HookName, outcome: HookOutcome): void {
    const { roster, instances, hookResults } = this.parts
    const failure = hookResults.record(tx, instance, name, outcome)
    if (failure?.action === 'halt') {
      const halt = `halted: ${failure.message}. To take work again: berth node ready ${roster.thisNode.name}`
      this.meta.put(tx, 'halt', halt)
      // Before the instance's own effects, so that the node is never seen ready in between.
      tx.after(() => {
        this.halt = halt
      })
    }
    const refusal =
      failure && failure.action !== 'warn' ? { reason: 'HookFailed', message: failure.message } : undefined
    // Straight on to its end, and so to `afterUnload`, with no moment of readiness in between.
    if (name === 'beforePlace' && (refusal || instance.stopping !== undefined))
      end(this.parts, tx, instance.id, { refusal })
    else instances.put(tx, { ...instance, hook: undefined })
  }
}
