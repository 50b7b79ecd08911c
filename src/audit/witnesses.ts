import { isWitness, type NodeId } from '../model/node.ts'
import { formatDuration } from '../util/duration.ts'
import { BerthError } from '../util/errors.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { fileNames, type Problem } from './bundle.ts'
import { type Checkpoint, type Tree, unknownSeconds } from './checkpoint.ts'
import type { KnownRoot } from './hash-chain.ts'
import type { ExportRoster } from './roster.ts'
import { entriesAre, type LogSummary, type VerifyOptions } from './verdict.ts'

/** Allows for the time that an export takes, and for the differences between the witnesses' clocks. */
const slackMs = 5 * 60_000
/** The last that a date can be written for. */
const latestMs = 8.64e15

interface Vouched extends KnownRoot {
  by: NodeId
  atMs?: number
}

type Completeness = Pick<LogSummary, 'witnessed' | 'witnesses' | 'completeAt' | 'completeBy'>

/** Who vouches for how much of each log, as of when, and whether that is enough. */
export class Witnesses {
  private readonly cosigned = new LazyMap<NodeId, Vouched[]>(() => [])

  constructor(
    private readonly members: ExportRoster,
    private readonly options: VerifyOptions,
  ) {}

  add({ node, head, cosignatures }: Checkpoint): void {
    const { members } = this
    if (!cosignatures.some(({ witness }) => this.isWitness(witness))) {
      throw new BerthError('forged', 'a checkpoint is cosigned by no peer or auditor')
    }
    for (const { witness: by, seconds } of cosignatures) {
      if (by === node || !this.isWitness(by) || members.isOut(by)) continue
      const atMs = seconds > unknownSeconds && seconds * 1000 <= latestMs ? seconds * 1000 : undefined
      this.cosigned.of(node).push({ ...head, by, atMs, what: `what ${members.nameOf(by)} cosigned` })
    }
  }

  /** The roots that the entries from `first` to `head` can be compared with, also those of witnesses that do not count. */
  knownRoots(node: NodeId, first: number, head: Tree): Vouched[] {
    const { members } = this
    // A forget may list a longer log than the mirror that this export came from.
    const listed = members
      .checkpointsAtForget(node)
      .filter((one) => one.head.size <= head.size)
      .map(({ by, head }) => ({ ...head, by, what: `what ${members.nameOf(by)} listed as it forgot the node` }))
    return [...this.cosigned.of(node), ...listed].filter(({ size }) => size >= first)
  }

  /** How many entries of a log any witness has cosigned. */
  longest(node: NodeId): number {
    return this.cosigned.of(node).reduce((most, { size }) => Math.max(most, size), 0)
  }

  completeness(node: NodeId, first: number, head: Tree): Completeness {
    const { witnessKeys, witnesses: needed = 1, maxAge } = this.options
    const all = this.knownRoots(node, first, head)
    const counted = all.filter(({ by }) => witnessKeys?.includes(by) ?? true)
    // No witness cosigns its own log, so the others say how recent that is.
    if (witnessKeys?.includes(node))
      counted.push(...[undefined, ...all].map((one) => ({ what: '', ...one, ...head, by: node })))
    const sizes = new Map<NodeId, number>()
    const times = new Map<NodeId, number>()
    for (const { by, size, atMs } of counted) {
      sizes.set(by, Math.max(size, sizes.get(by) ?? 0))
      // A clock that is ahead would keep an export young.
      const isAhead = maxAge !== undefined && (atMs ?? 0) > maxAge.nowMs + slackMs
      if (atMs !== undefined && !isAhead) times.set(by, Math.max(atMs, times.get(by) ?? 0))
    }
    const agreed = (values: Map<NodeId, number>): number | undefined =>
      [...values.values()].sort((a, b) => b - a)[needed - 1]
    const namesFrom = (least: number): string[] =>
      [...new Set([...sizes].flatMap(([by, size]) => (size >= least ? this.members.nameOf(by) : [])))].sort()
    const [witnessed = 0, atMs] = [agreed(sizes), agreed(times)]
    return {
      witnessed,
      witnesses: namesFrom(0),
      completeAt: atMs === undefined ? null : new Date(atMs).toISOString().replace('.000', ''),
      completeBy: witnessed > 0 ? namesFrom(witnessed) : [],
    }
  }

  /** What `witnessKeys`, `witnesses` and `maxAge` ask for, and the export does not give. */
  unmet(logs: LogSummary[], absent: NodeId[]): Problem[] {
    const { members } = this
    const { witnessKeys, witnesses: needed, maxAge } = this.options
    const problems: Problem[] = []
    for (const key of witnessKeys ?? []) {
      if (this.isWitness(key) && !members.isOut(key)) continue
      problems.push({ log: fileNames.roster, message: `the witness ${key} is no peer or auditor of the mesh` })
    }
    const isCounted = needed !== undefined || witnessKeys !== undefined
    const whom = `${needed ?? 1} of ${witnessKeys ? 'the witnesses that you named' : "the mesh's witnesses"}`
    for (const { name, entries, first, witnessed, completeAt, closed } of logs) {
      if (isCounted && witnessed < entries) {
        problems.push({ log: name, index: Math.max(first, witnessed), message: `is not vouched for by ${whom}` })
      }
      if (maxAge === undefined || closed) continue
      const ageMs = completeAt === null ? undefined : maxAge.nowMs - Date.parse(completeAt)
      if (ageMs === undefined) {
        problems.push({
          log: name,
          message: `its age is not known: ${whom} must have cosigned it, at a time that has passed`,
        })
      } else if (ageMs > maxAge.ms) {
        const message = `it was last witnessed at ${completeAt}, ${formatDuration(ageMs)} ago, which is too long`
        problems.push({ log: name, message })
      }
    }
    for (const node of isCounted || maxAge !== undefined ? absent : []) {
      if (members.isOut(node) && !(isCounted && members.trustedSize(node) > 0)) continue
      problems.push({ log: members.nameOf(node), message: 'its log is absent, so no witness vouches for it' })
    }
    return problems
  }

  caveats(logs: LogSummary[]): string[] {
    const timeOf = ({ completeAt }: LogSummary): number => (completeAt === null ? 0 : Date.parse(completeAt))
    const newestMs = logs.reduce((most, log) => Math.max(most, timeOf(log)), 0)
    return logs.flatMap((log) => {
      const { name, entries, first, witnessed, completeAt, closed } = log
      const from = Math.max(first, witnessed)
      const caveats: string[] = []
      if (from < entries)
        caveats.push(`${entriesAre(name, from, entries)} not witnessed, so its node could still rewrite that`)
      // `maxAge` says how old is too old, in place of this.
      if (closed || this.options.maxAge !== undefined) return caveats
      const lagMs = newestMs - timeOf(log)
      if (completeAt === null) {
        if (from >= entries) caveats.push(`no witness says when the log of ${name} was complete, so it may go on`)
      } else if (lagMs > slackMs) {
        const lag = `${formatDuration(lagMs)} before the newest log`
        caveats.push(`the log of ${name} is known to be complete only up to ${completeAt}, ${lag}`)
      }
      return caveats
    })
  }

  private isWitness(node: NodeId): boolean {
    const member = this.members.get(node)
    return member !== undefined && isWitness(member)
  }
}
