import type { Settings } from './node.ts'
import { type Labels, labelOf } from './selector.ts'

/** Where a node's labels come from. Each of `claimed`, `invited` and `set` is laid over the one before. */
export interface LabelSources {
  name: string
  /** What the node says of itself. */
  claimed: Labels
  /** Fixed by its invite. */
  invited: Labels
  /** By `berth node label`; `null` removes one. */
  set: Settings['labels']
  /** The keys for which `claimed` does not count. */
  vouchedKeys: ReadonlySet<string>
}

export function labelsOf(sources: LabelSources): Labels {
  const counted = Object.entries(sources.claimed).filter(([key]) => !sources.vouchedKeys.has(key))
  return withoutRemoved({ ...Object.fromEntries(counted), ...sources.invited, ...sources.set, name: sources.name })
}

/** Those that the node cannot change, other than its name. */
export function vouchedLabels({ invited, set }: LabelSources): Labels {
  return withoutRemoved({ ...invited, ...set })
}

/** What the node claims and does not get, unless an operator has dealt with that key on this node. */
export function ignoredLabels(sources: LabelSources): Labels {
  const labels = labelsOf(sources)
  const isIgnored = ([key, value]: [string, string]): boolean =>
    labelOf(labels, key) !== value && !Object.hasOwn(sources.set, key)
  return Object.fromEntries(Object.entries(sources.claimed).filter(isIgnored))
}

function withoutRemoved(labels: Settings['labels']): Labels {
  return Object.fromEntries(Object.entries(labels).filter((entry): entry is [string, string] => entry[1] !== null))
}
