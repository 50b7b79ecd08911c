import type { NodeId } from '../model/node.ts'
import type { Problem } from './bundle.ts'
import type { Entry } from './entry.ts'
import type { Receipt } from './receipt.ts'

/** What an export must meet beside being sound. One that does not meet it fails. */
export interface Demands {
  /** Any caveat fails it. */
  strict?: boolean
  /** How long before `nowMs` each member's log may last have been witnessed. */
  maxAge?: { ms: number; nowMs: number }
  /** How many witnesses must vouch for every entry. */
  witnesses?: number
  /** The only nodes whose cosignatures count. Each also vouches for its own log. */
  witnessKeys?: NodeId[]
  /** Of an earlier export, whose logs must all be prefixes of these. */
  after?: Receipt
}

export interface VerifyOptions extends Demands {
  /** The mesh id, from a source that you trust. */
  mesh?: string
  /** The bundle is meant to hold only some of the logs, so the others are not missed. */
  partial?: boolean
  /** Called for each entry as it is read, which is before the verdict on it. */
  visit?(entry: Entry, log: LogSummary): void
  progress?(bytes: number): void
}

export interface LogSummary {
  /** Its folder. */
  name: string
  node: NodeId
  /** How many the log has had, with those that are pruned. */
  entries: number
  /** The index of the first entry in this export. */
  first: number
  /** The index from which this export and those before it hold every entry. 0 for a whole history. */
  verifiedFrom: number
  /** How many entries, from index 0, enough witnesses have vouched for. */
  witnessed: number
  /** All that vouch for any of it. */
  witnesses: string[]
  /** The log lacks nothing that its node had logged by this time, as witnesses' clocks have it. */
  completeAt: string | null
  /** Those that vouch for all of `witnessed`. */
  completeBy: string[]
  /** Its node is out of the mesh, so it does not grow any more. */
  closed: boolean
}

export interface Verdict {
  /** Whether there are no problems, and if it is `strict` no caveats either. */
  ok: boolean
  strict: boolean
  mesh: string | undefined
  logs: LogSummary[]
  /** In order of log and entry. At most `limits.problemsShown`. */
  problems: Problem[]
  /** What could not be vouched for. */
  caveats: string[]
  /** How many signed requests and records inside entries were checked. */
  signatures: number
}

/** As in "entries 3 to 7 of n1 are", for those from `from` up to, and without, `to`. */
export function entriesAre(name: string, from: number, to: number): string {
  return to - from === 1 ? `entry ${from} of ${name} is` : `entries ${from} to ${to - 1} of ${name} are`
}
