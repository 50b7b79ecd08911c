import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { type Move, moveLimits, volumesOf } from '../../model/volume-move.ts'
import type { Store } from '../../store/store.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { Host } from '../host.ts'
import type { StoredMove } from './states.ts'

// What the source and the target of a move have in common.

/** The files of a host's volumes. */
export interface VolumeDisk {
  list(): Promise<{ name: string; path: string }[]>
  exists(name: string): boolean
  /**
   * Copies one volume from the source to a place where nothing can use it, syncs it and checks it. Resolves with its
   * digest, or with '' if the source has no such volume.
   */
  copy(move: Move, name: string, signal: AbortSignal, onProgress: (bytes: number) => void): Promise<string>
  /** Gives the copy its name, durably, and what had that name the name `aside`. It may be repeated. */
  install(move: Move, name: string, how: { aside?: string; hasData: boolean }): Promise<void>
  /** Deletes the copies that have not been installed. */
  discard(move: Move): Promise<void>
}

export interface MoveParts {
  env: Environment
  store: Store
  roster: Roster
  server: Server
  host: Host
  disk: VolumeDisk
}

/** Stores a phase with its entry. `freed` in the details lists the volumes that the entry opens for use. */
export function enter({ host, roster }: MoveParts, tx: Transaction, stored: StoredMove, details: object): void {
  const { move, phase } = stored
  host.volumes.put(tx, stored)
  if (phase === 'taking') return
  const [from, to] = [move.from, move.to].map((node) => roster.nameOf(node))
  tx.log({ type: `volume.${phase}`, move: move.id, volumes: volumesOf(move), from, to, ...details })
}

/** Refuses a volume that another move, a deletion or an import has. */
export function requireFree({ host: { volumes } }: Pick<MoveParts, 'host'>, name: string): void {
  if (volumes.moveOf(name)) throw new BerthError('conflict', `${volumes.explain(name)}`)
  if (volumes.busy.has(name)) throw new BerthError('busy', `the volume "${name}" is being changed. Try again`)
  if (volumes.moves.size >= moveLimits.open) {
    throw new BerthError('conflict', `${moveLimits.open} moves are unfinished here. See: berth volume list`)
  }
}

export function tooLateToCancel({ roster }: MoveParts, move: Move): BerthError {
  const to = roster.nameOf(move.to)
  const remedy = `Finish the move, and then move it back: berth volume move ${volumesOf(move)[0]} --to ${to}`
  return new BerthError('conflict', `it is too late to cancel, since ${to} may be using the data. ${remedy}`)
}
