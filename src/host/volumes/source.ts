import type { Actor } from '../../model/node.ts'
import { type Move, volumesOf } from '../../model/volume-move.ts'
import { isAtRest, mayCancel } from '../../protocol/handover.ts'
import { BerthError } from '../../util/errors.ts'
import type { MoveState, MoveStep } from '../../wire/volumes.ts'
import { stopInstances } from '../ending.ts'
import type { Instance } from '../instance.ts'
import { enter, type MoveParts, requireFree, tooLateToCancel } from './steps.ts'

/** The live instances that have one of the move's volumes, or are of one of its workloads. */
export function usersOf({ host }: Pick<MoveParts, 'host'>, move: Move): Instance[] {
  const ofWorkloads = host.instances.live().filter(({ uid }) => move.workloads.some((one) => one.uid === uid))
  return [...new Set([...volumesOf(move).flatMap(host.volumeUsers()), ...ofWorkloads])]
}

/** The source's half of `protocol/handover.ts`. */
export function stepOnSource(parts: MoveParts, move: Move, step: MoveStep, actor: Actor): MoveState {
  const { store, roster, host, disk } = parts
  const { volumes } = host
  const phase = volumes.phaseOf(move.id)
  const names = volumesOf(move)
  if (phase === undefined && (step === 'look' || step === 'freeze')) requireMovable(parts, move)
  if (step === 'freeze' && phase === undefined) freeze(parts, move, actor)
  else if (step === 'release' && isAtRest(phase, usersOf(parts, move).length)) {
    store.commit((tx) => {
      for (const name of names) volumes.oldCopies.put(tx, name, move.to)
      enter(parts, tx, { move, phase: 'released' }, { actor })
    })
  } else if (step === 'finish' && phase === 'released') {
    // One that nothing had made yet leaves no old copy.
    const freed = names.filter((name) => !disk.exists(name))
    store.commit((tx) => {
      for (const name of freed) volumes.oldCopies.delete(tx, name)
      enter(parts, tx, { move, phase: 'done' }, { actor, freed })
    })
  } else if (step === 'cancel' && phase !== 'cancelled') {
    if (!mayCancel(phase, roster.isOut(move.to))) throw tooLateToCancel(parts, move)
    const freed = phase === undefined ? [] : names
    store.commit((tx) => {
      for (const name of freed) volumes.oldCopies.delete(tx, name)
      enter(parts, tx, { move, phase: 'cancelled' }, { actor, freed })
    })
  }
  const stopping = [...new Set(usersOf(parts, move).map(({ workload }) => workload))]
  return { phase: volumes.phaseOf(move.id), stopping }
}

function requireMovable(parts: MoveParts, move: Move): void {
  for (const name of volumesOf(move)) {
    requireFree(parts, name)
    const why = parts.host.volumes.explain(name)
    if (why) throw new BerthError('conflict', `${why}, and this is an old copy`)
  }
  for (const { id, uid, workload, generation, job } of usersOf(parts, move)) {
    const planned = move.workloads.find((one) => one.uid === uid)
    if (!planned) {
      const remedy = `Stop that first: berth delete ${workload} --wait`
      throw new BerthError('conflict', `${workload} has one of the volumes, and is no part of the move. ${remedy}`)
    }
    if (generation > planned.generation) {
      const why = `${workload} runs a later spec than the node that was asked knows`
      throw new BerthError('conflict', `${why}. Try again once that has heard from all peers`)
    }
    const own = Object.keys(parts.host.assignment(id)?.template.spec.volumes ?? {})
    if (own.some((name) => !volumesOf(move).includes(name))) {
      throw new BerthError(
        'conflict',
        `${workload} is being updated, and has other volumes for now. Try again after that`,
      )
    }
    if (job) {
      const remedy = `Wait for its end, or stop it: berth suspend ${workload}`
      throw new BerthError('conflict', `the job ${workload} is running, and a move would cut it short. ${remedy}`)
    }
  }
}

/** One commit both refuses new instances and stops those that there are. */
function freeze(parts: MoveParts, move: Move, actor: Actor): void {
  const { store, roster, host } = parts
  const reason = `it is being moved to ${roster.nameOf(move.to)}`
  store.commit((tx) => {
    enter(parts, tx, { move, phase: 'frozen' }, { actor, workloads: move.workloads.map(({ name }) => name) })
    stopInstances(tx, host.instances, usersOf(parts, move), reason, { actor })
  })
}
