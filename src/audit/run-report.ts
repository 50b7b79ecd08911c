import { actorName, asText, commandLine } from './describe.ts'
import type { Entry } from './entry.ts'

/** One instance, as its host logged it. Times are by the host's clock. */
export interface Run {
  workload: string
  node: string
  slot: string
  decision: string
  /** Who wrote the spec, and the peer that signed the `place`. */
  author: string
  placedBy: string
  command: string
  image: string
  imageDigest: string
  files: string
  accepted: string
  started: string | null
  /** Null while the log shows no end. */
  ended: string | null
  outcome: string | null
  exitCode: number | null
  restarts: number
  /** Who made the generation that was placed, such as by `scale`. */
  changedBy: string
}

/** Unix milliseconds. */
export interface Period {
  since?: number
  until?: number
}

export function overlaps({ since, until }: Period, from: string, to: string | null): boolean {
  const endsBefore = since !== undefined && to !== null && Date.parse(to) < since
  return !endsBefore && !(until !== undefined && Date.parse(from) > until)
}

/** Who ran what, where and when: the instances that were live at some time in a period. */
export class Runs {
  private readonly open = new Map<string, Run>()
  private readonly closed: Run[] = []

  constructor(private readonly period: Period) {}

  take(entry: Entry, node: string): void {
    if (entry.decision === undefined) return
    const key = `${node} ${asText(entry.decision)}`
    if (entry.type === 'place.accepted') this.open.set(key, accepted(entry, node))
    const run = this.open.get(key)
    if (!run) return
    if (typeof entry.restarts === 'number') run.restarts = entry.restarts
    if (entry.type === 'instance.started') {
      run.started ??= entry.time
      run.imageDigest = asText(entry.imageDigest)
    }
    if (entry.type !== 'place.refused' && entry.final !== true) return
    this.open.delete(key)
    const exitCode = typeof entry.exitCode === 'number' ? entry.exitCode : null
    if (overlaps(this.period, run.accepted, entry.time)) {
      this.closed.push({ ...run, ended: entry.time, outcome: asText(entry.reason), exitCode })
    }
  }

  /** In the order in which they were accepted. */
  list(): Run[] {
    const open = [...this.open.values()].filter((run) => overlaps(this.period, run.accepted, null))
    return [...this.closed, ...open].sort((a, b) => Date.parse(a.accepted) - Date.parse(b.accepted))
  }
}

function accepted(entry: Entry, node: string): Run {
  return {
    workload: asText(entry.workload),
    node,
    slot: asText(entry.slotLabel ?? entry.slot),
    decision: asText(entry.decision),
    author: actorName(entry.author),
    placedBy: actorName(entry.actor),
    command: commandLine(entry.command),
    image: asText(entry.image),
    imageDigest: '',
    files: asText(entry.files),
    accepted: entry.time,
    started: null,
    ended: null,
    outcome: null,
    exitCode: null,
    restarts: 0,
    changedBy: actorName(entry.changedBy ?? entry.author),
  }
}

const columns = Object.keys(accepted({} as Entry, '')) as (keyof Run)[]

/** RFC 4180. Text that a spreadsheet would take for a formula or a number gets a leading apostrophe. */
export function formatCsv(runs: Run[]): string {
  const cell = (value: string | number | null): string => {
    if (typeof value !== 'string') return asText(value)
    const active =
      /^[\s\p{Cc}]*[=+\-@＝＋－＠]|^[\t\r\n]/u.test(value) || (value !== '' && !Number.isNaN(Number(value)))
    return `"${active ? "'" : ''}${value.replaceAll('"', '""')}"`
  }
  const rows = runs.map((run) => columns.map((column) => cell(run[column])))
  return [columns, ...rows].map((row) => `${row.join(',')}\r\n`).join('')
}
