import { messageLifeMs } from '../../catalog/remembered.ts'
import { type Instance, owesHook } from '../../host/instance.ts'
import type { Workload } from '../../model/workload.ts'
import { agreedThroughout, type Closing, type Holding, mayClose, sameMembers } from '../../protocol/pruning.ts'
import { mayEndEarly } from '../../protocol/slot-states.ts'
import { BerthError } from '../../util/errors.ts'
import { close, prunable } from '../../wire/pruning.ts'
import { awaitedNames, holdersIn, type PruningParts } from './parts.ts'

/** Answers a peer that wants to prune. Every node does, whatever its own setting. */
export function serveClosing(parts: PruningParts): void {
  const { server, store, roster, tickets, catalog } = parts
  const { closings } = catalog
  server.serve(close, async ({ from, body: { workloads, horizon, dryRun, confirm } }) => {
    const awaited = await awaitedNames(parts)
    const moment = tickets.issue()
    if (closings.marks.isFull) throw new BerthError('busy', 'it has closed as many workloads as it can for now')
    if (confirm && !sameMembers(holdersIn(roster).hash, confirm.members))
      throw new BerthError('conflict', 'it knows other members than the asker does')
    if (confirm && !agreedThroughout(confirm.agreed, moment, messageLifeMs))
      throw new BerthError('expired', 'it has restarted since it agreed')
    const closed = workloads.map(
      (closing) => mayClose(closing, holdingOf(parts, closing.uid, awaited)) && !(dryRun && isBehindOn(parts, closing)),
    )
    if (dryRun) return { closed, moment }
    return store.commit((tx) => {
      const agreed = workloads.filter((_, at) => closed[at])
      const jobs = agreed.filter(({ uid }) => catalog.get(uid) && !closings.isClosed({ uid }))
      if (agreed.length > 0) closings.raiseHorizon(tx, horizon)
      for (const closing of agreed) closings.close(tx, closing, catalog.get(closing.uid) !== undefined)
      // A node that is restored from a backup has forgotten this promise, and its log must show that.
      if (jobs.length > 0) tx.log({ type: 'jobs.closed', actor: roster.actor(from.id), count: jobs.length })
      // An earlier release would take a closed job for an open one.
      if (jobs.length > 0) store.raiseFormat(tx)
      for (const { uid } of jobs) if (parts.controller?.active.get(uid)) catalog.touch(tx, uid)
      return { closed, moment }
    })
  })
  server.serve(prunable, async ({ body: { workloads, overForMs } }) => {
    const held = await Promise.all(workloads.map((closing) => holdsAnything(parts, closing)))
    store.commit((tx) => {
      for (const [at, closing] of workloads.entries()) {
        const instances = parts.host?.instances
        for (const instance of instances?.of(closing.uid) ?? [])
          if (instance.phase === 'ended') instances?.put(tx, { ...instance, recorded: true })
        closings.allowPruning(tx, closing, overForMs, held[at] === true)
      }
    })
    return {}
  })
}

function holdingOf(parts: PruningParts, uid: string, awaited: Set<string>): Holding {
  const { catalog, host, controller } = parts
  // A job that it only keeps to be read is in nobody's way.
  const workload = catalog.closings.stateOf(uid) === 'prunable' ? undefined : catalog.get(uid)
  const instances = (host?.instances.of(uid) ?? []).filter((instance) => !isStranded(parts, instance))
  const runs = (controller?.decisions.of(uid).length ?? 0) + instances.length > 0
  // No driver can finish a move without the version or the tombstone of each of its workloads.
  const isMoving = host?.volumes.isMoving(uid) ?? false
  return {
    version: workload && { generation: workload.version.generation, hash: workload.hash },
    isInUse: runs || isMoving || (workload !== undefined && isWanted(parts, workload, awaited)),
  }
}

/** It has ended, and waits for an owner that is out to say so. Nobody takes over a job that has finished. */
function isStranded({ roster, claims }: PruningParts, instance: Instance): boolean {
  const { uid, phase, controller } = instance
  return phase === 'ended' && !owesHook(instance) && roster.isOut(claims.ownerOf(uid, controller))
}

function isWanted(parts: PruningParts, { uid, name }: Workload, awaited: Set<string>): boolean {
  const { catalog, controller, locks, batches } = parts
  const isChanging = locks.isHeld(name) || batches.isOpen || catalog.tombstone(uid) !== undefined
  const isUnfinished = controller?.ownership.owns(uid) === true && controller.active.get(uid) !== undefined
  return isChanging || isUnfinished || awaited.has(name)
}

/** What is closed is not passed on, so a member that lacks a job's last version or results is given time to get them. */
function isBehindOn({ catalog, controller }: PruningParts, { uid, version }: Closing): boolean {
  const job = catalog.get(uid)
  if (!job || catalog.closings.isClosed(job)) return false
  // Any peer retires a job once it has all results. Only the owner retires one that ends without them.
  return job.hash !== version?.hash || (controller?.active.get(uid) !== undefined && !mayEndEarly(job))
}

async function holdsAnything(
  { store, roster, catalog, records, host }: PruningParts,
  { uid, version }: Closing,
): Promise<boolean> {
  // It was deleted after it was closed. Those that keep it must still get the tombstone, which is pruned in its turn.
  if (version && catalog.isGone(uid) && roster.thisNode.role !== 'worker') return false
  if (catalog.get(uid) || catalog.tombstone(uid) || store.epoch(uid).counter > 1) return true
  const results = (await host?.instances.resultsOf(uid, 1)) ?? []
  return results.length > 0 || (await records.lastSeq('result', `${uid}/`)) > 0
}
