import { type Exit, succeeded } from '../model/exit.ts'
import type { NodeId } from '../model/node.ts'
import type { Report, Result } from '../model/report.ts'
import { type Origin, roundOf, type Workload } from '../model/workload.ts'

// A job must not only never run twice at once: each try that it allows starts at most once.

/**
 * Rule: a try is spent unless the host has stored that it never started. Returns the try's result, given the report
 * that closes its decision and the one before.
 */
export function spentTry(
  { kind, onLost }: Pick<Origin, 'kind' | 'onLost'>,
  last: Report | undefined,
  closing: Report,
): Exit | undefined {
  if (kind !== 'job') return undefined
  // A host that says "never started" of what it once called running has lost its record.
  if (closing.state !== 'ended') return last?.state === 'running' ? { reason: 'Unknown' } : undefined
  // With `replace` it is the spare of two copies that gets stopped, and the other goes on.
  if (onLost === 'replace' && closing.exit?.reason === 'Stopped') return undefined
  return closing.exit ?? { reason: 'Unknown' }
}

export function isLastTry({ template }: Workload, number: number): boolean {
  return number > (template?.spec.retries ?? 0)
}

export type SlotProgress = 'succeeded' | 'failed' | { nextTry: number }

/** How a job's slot stands, given the result of its latest try. */
export function progressOf(workload: Workload, result: Result | undefined): SlotProgress {
  if (!result || result.round < roundOf(workload, result.slot)) return { nextTry: 1 }
  if (succeeded(result.exit)) return 'succeeded'
  // A later round comes from a `restart` whose generation lost to a rival one. Its result would hide any new try's.
  const spent = result.final || result.round > roundOf(workload, result.slot) || isLastTry(workload, result.try)
  return spent ? 'failed' : { nextTry: result.try + 1 }
}

/** A node that is out of the mesh, and was or may have been a host. */
export interface FormerHost {
  id: NodeId
  /** When this node learnt that it is out, in Unix milliseconds. */
  outSinceMs: number
}

/**
 * Rule: a later owner does not start a `wait` job that a forgotten node could have run, since no census can ask that
 * node. `restart` is the user's request to run its slots all the same, and a due time after the forget cannot have run there.
 */
export function forgottenRunner(
  workload: Pick<Workload, 'origin' | 'version' | 'template'>,
  slot: string | undefined,
  formerHosts: () => FormerHost[],
): NodeId | undefined {
  const { origin, version } = workload
  if (origin.kind !== 'job' || origin.onLost !== 'wait') return undefined
  const isRestartedSince = (node: NodeId): boolean =>
    version.slots?.forgets.some(([id, round]) => id === node && round <= roundOf(workload, slot)) ?? false
  const wasDue = (outSinceMs: number): boolean =>
    !origin.scheduled || (slot !== undefined && Number(slot) <= outSinceMs)
  const couldRun = ({ id, outSinceMs }: FormerHost): boolean =>
    wasDue(outSinceMs) && !version.forgets.includes(id) && !isRestartedSince(id) && (origin.nodes?.includes(id) ?? true)
  return formerHosts().find(couldRun)?.id
}
