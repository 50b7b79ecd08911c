import { canonicalJson, compareText, sha256 } from '../util/hash.ts'
import type { Spec } from './spec.ts'

// The slots of a job's `matrix`. Each is the hash of its combination, so no edit gives its result to another.

type Matrix = NonNullable<Spec['matrix']>
type Sized = Pick<Spec, 'matrix' | 'replicas'>

/** One value for each variable, as the text that the program gets. */
export type Combination = Record<string, string>

/** A label is a folder's name and a word of a command line. */
const unsafe = /[^\w.+-]/g
const labelLength = 100
const shortLength = 12

function slotOfCombination(combination: Combination): string {
  return sha256(canonicalJson(combination))
}

export function isCombinationSlot(slot: string): boolean {
  return slot.length === 64
}

/** What stands for a slot whose combination is no longer known. */
export function shortSlot(slot: string): string {
  return slot.slice(0, shortLength)
}

/** As in `lr=0.1,seed=1`. One that cannot show the values as they are ends with the start of the slot, to stay unique. */
function labelOf(combination: Combination, slot: string): string {
  const pairs = Object.entries(combination)
  const label = pairs.map(([name, value]) => `${name}=${value.replace(unsafe, '_')}`).join()
  const isExact = label.length <= labelLength && pairs.every(([, value]) => value.search(unsafe) < 0)
  return isExact ? label : `${label.slice(0, labelLength)}@${shortSlot(slot)}`
}

/** In the order in which they start: by the variables' names, the last changing fastest, and by their values as listed. */
class Combinations {
  readonly slots: string[]
  private readonly variables: [name: string, values: string[]][]
  private readonly known = new Map<string, { index: number; label: string }>()
  private byLabel?: Map<string, string>

  constructor(matrix: Matrix) {
    this.variables = Object.entries(matrix).sort(([a], [b]) => compareText(a, b))
    this.slots = Array.from({ length: slotCountOf({ matrix }) }, (_, index) => {
      const combination = this.at(index)
      const slot = slotOfCombination(combination)
      this.known.set(slot, { index, label: labelOf(combination, slot) })
      return slot
    })
  }

  valuesOf(slot: string): Combination | undefined {
    const known = this.known.get(slot)
    return known && this.at(known.index)
  }

  labelOf(slot: string): string | undefined {
    return this.known.get(slot)?.label
  }

  withLabel(label: string): string | undefined {
    this.byLabel ??= new Map([...this.known].map(([slot, known]) => [known.label, slot]))
    return this.byLabel.get(label)
  }

  /** Takes a label, or `NAME=VALUE` for each variable in any order. */
  find(text: string): string | undefined {
    const pairs = text.split(',').map((pair) => /^([^=]*)=(.*)$/s.exec(pair)?.slice(1) ?? [pair, ''])
    const slot = this.withLabel(text) ?? slotOfCombination(Object.fromEntries(pairs))
    return this.known.has(slot) ? slot : undefined
  }

  private at(index: number): Combination {
    let rest = index
    const pairs = this.variables.toReversed().map(([name, values]) => {
      const value = values[rest % values.length]
      rest = Math.floor(rest / values.length)
      return [name, value]
    })
    return Object.fromEntries(pairs.reverse())
  }
}

const expanded = new WeakMap<Matrix, Combinations>()

export function combinationsOf(spec: Sized | undefined): Combinations | undefined {
  const matrix = spec?.matrix
  if (!matrix) return undefined
  if (!expanded.has(matrix)) expanded.set(matrix, new Combinations(matrix))
  return expanded.get(matrix)
}

export function slotCountOf({ matrix, replicas = 1 }: Sized): number {
  return matrix ? Object.values(matrix).reduce((count, { length }) => count * length, 1) : replicas
}

/** Of a job with no schedule. */
export function slotsOfSpec(spec: Sized): readonly string[] {
  return combinationsOf(spec)?.slots ?? Array.from({ length: slotCountOf(spec) }, (_, slot) => String(slot))
}

/** The slot of such a job that a user means. */
export function findSlot(spec: Sized, text: string): string | undefined {
  if (spec.matrix) return combinationsOf(spec)?.find(text)
  return /^(0|[1-9]\d*)$/.test(text) && Number(text) < slotCountOf(spec) ? text : undefined
}

/** For the log, where only a combination's slot needs its label beside it. */
export function labelFor(copy: { slot: string; slotLabel?: number | string; job: boolean }): { slotLabel?: string } {
  return copy.job && isCombinationSlot(copy.slot) ? { slotLabel: copy.slotLabel?.toString() } : {}
}
