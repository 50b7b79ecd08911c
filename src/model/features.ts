import { BerthError } from '../util/errors.ts'
import { listSome } from '../util/list-some.ts'
import type { Facts, Member, NodeId } from './node.ts'

/**
 * What this release understands and an earlier one would ignore. Each node lists them in its facts, so that a change
 * that needs one can be refused until the nodes concerned have it. A name is never taken out or used again.
 */
export const features = [
  'schedule-control',
  'binary-secrets',
  'health-restart',
  'spread-max',
  'image-pins',
  'apps',
  'exec',
  'authors',
  'usage',
  'shared-invites',
  'vouched-labels',
  'tokens',
  'quotas',
  'devices',
  'job-pruning',
  'sweeps',
  'takeovers',
  'update-shares',
  'queue',
  'pruned-logs',
] as const
export type Feature = (typeof features)[number]

/** The names of the members that lack it. A node whose facts have yet to come counts as old. */
export function lacksFeature(
  feature: Feature,
  members: Member[],
  factsOf: (node: NodeId) => Facts | undefined,
): string[] {
  return members.filter(({ id }) => !factsOf(id)?.features?.includes(feature)).map(({ name }) => name)
}

/** `what` is the thing asked for, as the subject of a sentence. */
export function requireFeature(
  feature: Feature,
  members: Member[],
  factsOf: (node: NodeId) => Facts | undefined,
  what: string,
): void {
  const old = lacksFeature(feature, members, factsOf)
  if (old.length === 0) return
  throw new BerthError('conflict', `${what} needs a later release of Berth on ${listSome(old)}. Upgrade there first`)
}
