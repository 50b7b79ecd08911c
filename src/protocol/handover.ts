// How volumes pass from one host to another. Each of the two stores its own phase of a move, and syncs it before it
// answers. Whoever drives the move stores nothing, and may repeat any step: freeze, reserve, copy, release, take, finish.

/** `frozen`: its users are stopped, and the move can still be cancelled. `released`: the source has given them up. */
const sourcePhases = ['frozen', 'released'] as const
/** `taking`: the checked copies are getting their names. `taken`: they may be used. */
export const targetPhases = ['reserved', 'checked', 'taking', 'taken'] as const
export const phases = [...sourcePhases, ...targetPhases, 'done', 'cancelled'] as const
export type Phase = (typeof phases)[number]

export function isOver(phase: Phase | undefined): boolean {
  return phase === 'done' || phase === 'cancelled'
}

/**
 * Rule: a host starts nothing on a volume from its first step in a move until it has taken the volume or the move is
 * cancelled, and never again on a copy that it has given up.
 */
export function mayWrite(openMove: Phase | undefined, isOldCopy: boolean): boolean {
  return openMove === undefined ? !isOldCopy : openMove === 'taken'
}

/** Rule: nothing is copied or given up while an instance that could write is live. */
export function isAtRest(source: Phase | undefined, liveUsers: number): boolean {
  return source === 'frozen' && liveUsers === 0
}

/**
 * Rule: the target takes its copies only once they are checked, and the source has stored that it gave them up. A
 * source that is forgotten runs nothing, as the operator has declared.
 */
export function releaseBeforeTake(source: Phase | 'forgotten', target: Phase): boolean {
  return target === 'checked' && (source === 'released' || source === 'forgotten')
}

/** Rule: the source decides between a cancel and a release, once. Only a forgotten target gives its volumes back. */
export function mayCancel(phase: Phase | undefined, otherIsForgotten: boolean): boolean {
  if (phase === 'released') return otherIsForgotten
  return phase !== 'taking' && phase !== 'taken' && phase !== 'done'
}
