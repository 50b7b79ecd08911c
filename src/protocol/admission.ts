// The host's half of the protocol, for one decision. A host keeps one row for each decision id, and syncs it before it
// starts anything or answers. Both requests must first pass `mayAct` and `refuseStaleEpoch`.

/** All that these rules read of the row. */
export interface StoredDecision {
  uid: string
  slot: string
  /** The hash of the body of its `place`. A tombstone has none, since no `place` had come. */
  fingerprint?: string
  ended: boolean
  /** An `unload` of it has been stored. */
  unloaded: boolean
  /** An owner has stored how it ended. */
  recorded: boolean
}

export type PlaceVerdict =
  /** Accept or refuse it on its merits, and store that. Nothing else ever starts an instance. */
  | 'new'
  /** Answer with the stored outcome. */
  | 'repeat'
  /** Its `unload` came first. Answer that it never started. */
  | 'too-late'
  /** The id has been used for another request. */
  | 'conflict'

/** Rule: only the first request under a decision id can start anything, however late or often a `place` arrives. */
export function placeOnce(
  stored: StoredDecision | undefined,
  place: { uid: string; slot: string; fingerprint: string },
): PlaceVerdict {
  if (!stored) return 'new'
  if (stored.uid !== place.uid) return 'conflict'
  if (stored.fingerprint === undefined) return 'too-late'
  return stored.fingerprint === place.fingerprint && stored.slot === place.slot ? 'repeat' : 'conflict'
}

export type UnloadVerdict =
  /** Store a row that has ended and never started. */
  | 'tombstone'
  /** Store that it is to stop. It stays live until all of it is gone. */
  | 'stop'
  | 'repeat'
  | 'conflict'

/** Rule: an `unload` of an unknown decision is stored too, so that `placeOnce` finds a row when the `place` comes. */
export function unloadLeavesTombstone(stored: StoredDecision | undefined, unload: { uid: string }): UnloadVerdict {
  if (!stored) return 'tombstone'
  if (stored.uid !== unload.uid) return 'conflict'
  return stored.ended || stored.unloaded ? 'repeat' : 'stop'
}

/**
 * Rule: an inventory or a `status` lists every decision that has not ended, also one with no process yet, and every
 * result that no owner has recorded.
 */
export function mustReport({ ended, recorded }: Pick<StoredDecision, 'ended' | 'recorded'>): boolean {
  return !ended || !recorded
}

/**
 * Rule: a host's answer to a survey names each workload of which it has anything to tell. For any other, that answer
 * counts in a census as one to the workload's own `status` that lists nothing.
 */
export function mustName(known: { decisions: StoredDecision[]; hasResult: boolean; hasLaterEpoch: boolean }): boolean {
  return known.decisions.some(mustReport) || known.hasResult || known.hasLaterEpoch
}
