import type { LogStart } from '../../audit/log-start.ts'
import type { NodeId } from '../../model/node.ts'
import { lowest } from '../../util/hash.ts'
import type { Head } from '../../wire/heads.ts'

/** A log as one node holds it. */
export interface Copy {
  source: NodeId
  head: Head
  start?: LogStart
}

const firstOf = ({ start }: Copy): number => start?.first ?? 0

/**
 * What to export of a log: up to its latest checkpoint, and from as early as any node has kept without a gap. So an
 * auditor that keeps everything gives whole logs of nodes that prune.
 */
export function bestCopy(own: Copy | undefined, mirrors: Copy[]): Copy | undefined {
  if (!own) return lowest(mirrors, (copy) => [-copy.head.size, firstOf(copy)])
  const earlier = mirrors.filter((copy) => firstOf(copy) < firstOf(own) && copy.head.size >= firstOf(own))
  const earliest = lowest(earlier, (copy) => [firstOf(copy), -copy.head.size])
  return earliest ? { ...earliest, head: own.head } : own
}
