import type { Roster } from '../../mesh/roster.ts'
import type { HookFailure } from '../../model/device-views.ts'
import { type Device, keyOf } from '../../model/devices.ts'
import { describeExit } from '../../model/exit.ts'
import { remarkLength } from '../../model/fields.ts'
import { limits } from '../../model/limits.ts'
import { type MemoryTable, orderedKey } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { Environment } from '../../util/environment.ts'
import { type HookName, type Instance, subjectOf } from '../instance.ts'
import type { HookOutcome } from './run.ts'

export interface HookResultsParts {
  env: Environment
  roster: Roster
}

export interface StoredFailure {
  uid: string
  failure: HookFailure
}

/** Logs how hooks ended, and keeps the latest failures. Their output stays out of the log, which others mirror. */
export class HookResults {
  constructor(
    private readonly parts: HookResultsParts,
    private readonly failures: MemoryTable<StoredFailure>,
  ) {}

  /** The latest, oldest first. */
  failuresOf(uid: string): HookFailure[] {
    const stored = this.failures.values().filter((one) => one.uid === uid)
    return stored.slice(-limits.hookFailuresShown).map(({ failure }) => failure)
  }

  record(
    tx: Transaction,
    instance: Instance,
    hook: HookName,
    { exit, failure: failed }: HookOutcome,
    device?: Device,
  ): HookFailure | undefined {
    const { env, roster } = this.parts
    const { id: decision, uid, workload } = instance
    if (exit.reason !== 'NeverStarted') {
      const how = { reason: exit.reason, exitCode: exit.code, action: failed?.action }
      tx.log({ type: 'hook.finished', ...subjectOf(instance), hook, device: device && keyOf(device), ...how })
    }
    if (!failed) return undefined
    const { action, output, showOutput } = failed
    const whose = device ? ` of ${device.kind} ${device.id}` : ''
    const message = `${hook}${whose} for ${workload} ${describeExit(exit)}`.slice(0, remarkLength / 2)
    env.diagnostics.warn({ decision, action, output }, message)
    const failure: HookFailure = {
      node: roster.thisNode.name,
      workload,
      slot: instance.slotLabel ?? instance.slot,
      decision,
      hook,
      device: device && { kind: device.kind, id: device.id },
      action,
      message,
      output: showOutput ? output?.slice(-remarkLength) : undefined,
      at: new Date(env.clock.wall()).toISOString(),
    }
    this.keep(tx, { uid, failure })
    return failure
  }

  private keep(tx: Transaction, failure: StoredFailure): void {
    const keys = this.failures.keys().sort()
    this.failures.put(tx, orderedKey(Number.parseInt(keys.at(-1) ?? '0', 16) + 1), failure)
    for (const key of keys.slice(0, 1 - limits.hookFailures)) this.failures.delete(tx, key)
  }
}
