import type { Catalog } from '../catalog/catalog.ts'
import { type Exit, reasonOf } from '../model/exit.ts'
import type { Actor } from '../model/node.ts'
import type { NodeFile } from '../model/node-file.ts'
import type { Refusal } from '../model/report.ts'
import type { Transaction } from '../store/transaction.ts'
import { owedFor } from './devices/hooks.ts'
import { type Instance, subjectOf } from './instance.ts'
import type { Instances } from './instances.ts'

export interface EndingParts {
  catalog: Catalog
  nodeFile(): NodeFile
  instances: Instances
}

/**
 * Ends an accepted instance for good. Its capacity is freed in the same step that makes the node owe `afterUnload`, so
 * neither it nor a device is ever seen both free and ready before that hook has run.
 */
export function end(parts: EndingParts, tx: Transaction, id: string, how: { exit?: Exit; refusal?: Refusal }): void {
  const { instances, nodeFile, catalog } = parts
  const before = instances.get(id)
  const started = how.exit && how.exit.reason !== 'NeverStarted' ? how.exit : undefined
  const ran = before.ran || started !== undefined
  const exit: Exit = started ?? { reason: ran ? 'Stopped' : 'NeverStarted' }
  const refusal = before.stopping === undefined ? how.refusal : undefined
  const instance = instances.update(tx, id, {
    phase: 'ended',
    ran,
    exit,
    refusal,
    healthy: false,
    detail: undefined,
    hook: nodeFile().hooks.afterUnload && { name: 'afterUnload', attempt: 0 },
    ...owedFor(nodeFile(), before.devices, 'afterUnload'),
    // Nobody waits for the result of a workload that is gone.
    recorded: catalog.isGone(before.uid),
  })
  if (refusal) tx.log({ type: 'place.refused', ...subjectOf(instance), ...refusal })
  else logExit(tx, instance, exit, true)
}

export function logExit(tx: Transaction, instance: Instance, exit: Exit, final: boolean): void {
  const type = exit.reason === 'Fenced' ? 'instance.fenced' : 'instance.exited'
  const { code: exitCode, signal } = exit
  const reason = reasonOf(exit)
  tx.log({ type, ...subjectOf(instance), reason, exitCode, signal, restarts: instance.attempt, final })
}

/** Who asked for a stop, and the signed record if there is one. */
export type StopProof = { actor?: Actor; record?: string }

/** Stops instances for good with no `unload`. Those that have ended or are stopping stay as they are. */
export function stopInstances(
  tx: Transaction,
  instances: Instances,
  which: Instance[],
  reason: string,
  proof: StopProof,
): void {
  for (const instance of which.filter(({ phase, stopping }) => phase !== 'ended' && stopping === undefined)) {
    instances.update(tx, instance.id, { stopping: reason, healthy: false })
    tx.log({ type: 'unload.accepted', ...subjectOf(instance), ...proof, reason, known: true })
  }
}
