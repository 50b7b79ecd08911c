/** A value of `undefined` deletes the key. */
export type Change = [key: string, value: Uint8Array | undefined]

export interface Range {
  gte: string
  lt: string
  limit?: number
  reverse?: boolean
}

/** An ordered key-value store. Keys are ASCII. Every failure is a `BerthError` with the code `disk-failing`. */
export interface Disk {
  get(key: string): Uint8Array | undefined
  range(range: Range): Promise<[key: string, value: Uint8Array][]>
  /**
   * Writes all of the changes or none, and resolves once they would survive a power cut. One write at a time.
   * After a failure the changes may or may not be there, reads go on working, and a later write may succeed.
   */
  write(changes: Change[]): Promise<void>
}
