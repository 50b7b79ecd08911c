import { canonicalJson } from '../util/hash.ts'

/** A field that is added has no `from`, and one that is removed no `to`. */
export interface FieldChange {
  field: string
  from?: unknown
  to?: unknown
  /** Its values are not shown. With `maybe`, their commitments have different seeds and cannot be compared. */
  hidden?: true
  maybe?: true
}

export function isMapping(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

/** Mappings are compared key by key, and lists as a whole. */
export function diffFields(from: unknown, to: unknown, field = ''): FieldChange[] {
  const [before, after] = [from ?? {}, to ?? {}]
  const keys =
    isMapping(before) && isMapping(after) ? [...new Set([...Object.keys(after), ...Object.keys(before)])] : []
  if (keys.length === 0) return canonicalJson(from ?? null) === canonicalJson(to ?? null) ? [] : [{ field, from, to }]
  const at = (value: unknown, key: string): unknown =>
    isMapping(value) && Object.hasOwn(value, key) ? value[key] : undefined
  return keys.flatMap((key) => diffFields(at(from, key), at(to, key), field ? `${field}.${key}` : key))
}

function seedTagOf(value: unknown): string | undefined {
  return typeof value === 'string' ? /^([0-9a-f]{4}):[\w-]{22}$/.exec(value)?.[1] : undefined
}

/** Of two specs that have commitments in place of values. A commitment tells a reader nothing, so none is shown. */
export function diffConcealed(from: unknown, to: unknown): FieldChange[] {
  return diffFields(from, to).map((change) => {
    const [before, after] = [seedTagOf(change.from), seedTagOf(change.to)]
    if (!/^env\.|^health\.command$/.test(change.field) || !(before ?? after)) return change
    const [from, to] = [change.from, change.to].map((value) => (value === undefined ? value : '(hidden)'))
    const maybe = before !== undefined && after !== undefined && before !== after
    return { field: change.field, from, to, hidden: true, ...(maybe && { maybe }) }
  })
}
