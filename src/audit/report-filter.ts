import type { Entry } from './entry.ts'

/** Unix milliseconds. */
export interface Period {
  since?: number
  until?: number
}

export interface ReportFilter extends Period {
  node?: string
  actor?: string
  workload?: string
}

export function overlaps({ since, until }: Period, from: string, to: string | null): boolean {
  const endsBefore = since !== undefined && to !== null && Date.parse(to) < since
  return !endsBefore && !(until !== undefined && Date.parse(from) > until)
}

/** Whether one of the nodes is the one that is asked for. The log of one that is out is called `NAME-ID`. */
export function hasNode({ node }: ReportFilter, ...names: string[]): boolean {
  return node === undefined || names.some((name) => name === node || name.replace(/-[0-9a-f]{64}$/, '') === node)
}

/** `alice@n1` is found by that, by `alice` and by `n1`, and `alice@token:ci` also by `ci`. */
export function hasActor({ actor }: ReportFilter, ...names: string[]): boolean {
  const spellings = (name: string): string[] => {
    const at = name.lastIndexOf('@')
    const key = name.slice(at + 1)
    return [name, name.slice(0, Math.max(0, at)), key, key.replace(/^token:/, '')]
  }
  return actor === undefined || names.some((name) => spellings(name).includes(actor))
}

/** For `audit log`. A type may be given by its first word. */
export function isWanted(
  entry: Entry,
  { workload, types, ...period }: Period & { workload?: string; types?: string[] },
): boolean {
  if (workload !== undefined && entry.workload !== workload) return false
  const ofType = types?.some((one) => entry.type === one || entry.type.startsWith(`${one}.`)) ?? true
  return ofType && overlaps(period, entry.time, entry.time)
}
