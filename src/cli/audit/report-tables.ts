import type { EventKind, ReportedEvent } from '../../audit/event-report.ts'
import type { Run } from '../../audit/run-report.ts'
import type { AuthorProof } from '../../audit/spec-history.ts'

// The columns of a report, for a terminal and for a page.

export type Section = 'runs' | EventKind
export const sections: Section[] = ['runs', 'changes', 'access', 'members']

/** Each heading with a row's lines under it. */
export type ReportColumns<Row> = Record<string, (row: Row) => string | null | string[]>

export const titles: Record<Section, { title: string; none: string }> = {
  runs: { title: 'Runs', none: 'Nothing ran' },
  changes: { title: 'Changes', none: 'Nothing was changed' },
  access: { title: 'Access', none: 'No access is logged' },
  members: { title: 'Members', none: 'No change of membership is logged' },
}

export function authorLabel(author: string, proof: AuthorProof | null): string {
  return proof === 'reported' && author !== '' ? `${author} (author reported)` : author
}

/** The log of a node that is out has the whole of its id in its name. */
export function shortName(log: string): string {
  return log.replace(/(-[0-9a-f]{8})[0-9a-f]{56}$/, '$1')
}

function outcomeOf({ state, outcome, exitCode, unknownSince, source }: Run): string {
  if (state !== 'ended') return state === 'unknown since' ? `${state} ${unknownSince}` : state
  return `${outcome}${exitCode === null ? '' : ` (${exitCode})`}${source === 'host' ? '' : ', as its controller heard'}`
}

export const runColumns: ReportColumns<Run> = {
  WORKLOAD: ({ workload }) => workload,
  NODE: ({ node }) => shortName(node),
  AUTHOR: ({ author, authorProof }) => authorLabel(author, authorProof),
  'CHANGED BY': ({ changedBy }) => changedBy,
  STARTED: ({ started, accepted, source }) => started ?? (source === 'host' ? null : `not before ${accepted}`),
  ENDED: ({ ended }) => ended,
  OUTCOME: outcomeOf,
  IMAGE: ({ image }) => image,
  COMMAND: ({ command }) => command,
}

const common: ReportColumns<ReportedEvent> = {
  TIME: ({ time }) => time,
  LOG: ({ node }) => shortName(node),
  ENTRY: ({ index }) => String(index),
  ACTOR: ({ actor }) => actor,
}

export const eventColumns: Record<EventKind, ReportColumns<ReportedEvent>> = {
  changes: {
    ...common,
    AUTHOR: ({ author, authorProof }) => authorLabel(author, authorProof),
    WHAT: ({ text, diff }) => [text, ...diff.map((line) => `  ${line}`)],
  },
  access: { ...common, WHAT: ({ text }) => text },
  members: { ...common, WHAT: ({ text }) => text },
}

export function cellsOf<Row>(row: Row, columns: ReportColumns<Row>): string[][] {
  return Object.values(columns).map((column) => [column(row) ?? ''].flat())
}
