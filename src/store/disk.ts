import type { Emitter } from '../util/emitter.ts'
import { BerthError } from '../util/errors.ts'

/** A value of `undefined` deletes the key. */
export type Change = [key: string, value: Uint8Array | undefined]

export interface Range {
  gte: string
  lt: string
  limit?: number
  reverse?: boolean
}

/** The disk is full, and writes go to a small reserve. They should serve to make room. */
export interface Shortage {
  message: string
  /** Over half of the reserve is used, and the rest is kept for removing what this node already has. */
  isSevere: boolean
}

export interface Reserve {
  freeBytes: number
  /** Why it could not be set aside, while that is so. */
  problem?: string
}

/**
 * An ordered key-value store. Keys are ASCII, and sort before "~". Every failure is a `BerthError` with the code
 * `disk-failing`. Damage is such a failure: it never makes a row look absent, unless the row is of a log.
 */
export interface Disk {
  readonly reserve?: Reserve
  readonly shortage?: Shortage
  /** A shortage began, became severe or ended. */
  readonly shortageChanged?: Emitter
  get(key: string): Uint8Array | undefined
  range(range: Range): Promise<[key: string, value: Uint8Array][]>
  /**
   * Writes all of the changes or none, and resolves once they would survive a power cut. One write at a time.
   * After a failure the changes may or may not be there, reads go on working, and a later write may succeed.
   */
  write(changes: Change[]): Promise<void>
  /** Gives back the space of the rows that have been deleted or replaced. Reads and writes go on meanwhile. */
  compact?(): Promise<void>
}

/** The rows of logs and of their trees. They are numbered without gaps and a line never changes, so a missing one shows. */
const logPrefixes = ['log/', 'mirror/', 'tree/', 'block/']

/** Nothing for a key that is not of a log. */
export function logPrefixOf(key: string): string | undefined {
  return logPrefixes.find((prefix) => key.startsWith(prefix))
}

/** Whether the row is one line of a log. */
export function isLineKey(key: string): boolean {
  return key.startsWith('log/') || key.startsWith('mirror/')
}

/** For a row that others show to have been written. */
export function lostRow(what: string): BerthError {
  const remedy = 'Run "berth node reset", forget this node on a peer, and join again'
  return new BerthError('damaged', `the state folder has lost ${what}. ${remedy}`)
}
