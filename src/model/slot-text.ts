import { BerthError } from '../util/errors.ts'
import { listSome } from '../util/list-some.ts'
import { quote } from '../util/text.ts'

const labelsShown = 3

/** As in "slot 0", "slots 0 to 9" or "slots n1, n2". */
export function nameSlots(labels: readonly (number | string)[]): string {
  const all = [...new Set(labels.map(String))].sort((a, b) => Number(a) - Number(b) || 0)
  if (all.length < 2) return all.length === 0 ? 'no slots' : `slot ${all[0]}`
  const isRange = all.length > 2 && all.every((label, at) => label === String(at))
  return `slots ${isRange ? `0 to ${all.length - 1}` : listSome(all, labelsShown)}`
}

/** `labels` are those of the slots that it has. */
export function noSuchSlot(name: string, given: string, labels: readonly (number | string)[]): BerthError {
  const has = `It has ${labels.length === 1 ? 'only ' : ''}${nameSlots(labels)}`
  return new BerthError('not-found', `${name} has no slot ${quote(given)}. ${has}. See: berth explain ${name}`)
}
