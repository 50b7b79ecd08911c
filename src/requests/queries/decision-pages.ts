/**
 * The latest `limit` of those that were made before `beforeMs`, oldest first. Those of one millisecond are never parted,
 * since the next page would start before all of them.
 */
export function latestDecisions<T>(
  decisions: T[],
  madeAtMs: (decision: T) => number,
  { limit = Number.POSITIVE_INFINITY, beforeMs = Number.POSITIVE_INFINITY }: { limit?: number; beforeMs?: number },
): { page: T[]; more: boolean } {
  const timed = decisions.map((decision) => ({ decision, atMs: Math.trunc(madeAtMs(decision)) }))
  const earlier = timed.filter(({ atMs }) => atMs < beforeMs).sort((a, b) => a.atMs - b.atMs)
  const fromMs = earlier[earlier.length - limit]?.atMs ?? 0
  const page = earlier.filter(({ atMs }) => atMs >= fromMs).map(({ decision }) => decision)
  return { page, more: page.length < earlier.length }
}
