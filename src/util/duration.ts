import { BerthError } from './errors.ts'
import { quote } from './text.ts'

const unitMs = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 } as const
const part = /(\d+(?:\.\d+)?) ?(ms|s|m|h|d) ?/gy
const longestMs = 3650 * unitMs.d

export function isBareNumber(text: string): boolean {
  return /^\d+(\.\d+)?$/.test(text.trim())
}

export function lacksUnit(given: string | number, likely = 's'): string {
  return `${typeof given === 'string' ? quote(given) : given} has no unit. Did you mean ${String(given).trim()}${likely}?`
}

/** Reads `500ms`, `10s`, `1.5h` or `1h30m`. */
export function parseDuration(text: string): number {
  const trimmed = text.trim()
  if (isBareNumber(text)) throw new BerthError('invalid', lacksUnit(text))
  let totalMs = 0
  let read = 0
  for (const [whole, amount, unit] of trimmed.matchAll(part)) {
    totalMs += Number(amount) * unitMs[unit as keyof typeof unitMs]
    read += whole.length
  }
  if (read === 0 || read < trimmed.length) {
    throw new BerthError('invalid', `${quote(text)} is not a duration. Write it like 500ms, 10s, 5m, 1h30m or 7d`)
  }
  if (totalMs > longestMs) throw new BerthError('invalid', `${quote(text)} is longer than the limit of 3650d`)
  return Math.round(totalMs)
}

/** For people: the largest unit that leaves at least two of it. */
export function formatDuration(ms: number): string {
  for (const unit of ['d', 'h', 'm'] as const) {
    if (ms >= 2 * unitMs[unit]) return `${Math.floor(ms / unitMs[unit])}${unit}`
  }
  return ms >= 1000 ? `${Math.floor(ms / 1000)}s` : `${Math.max(0, Math.round(ms))}ms`
}
