import { hash } from 'node:crypto'
import type { NodeId } from '../model/node.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { firstWhere } from '../util/search.ts'

/** A row's columns. Each digest takes three, of 48 bits each, which a number holds exactly. */
const column = { index: 0, facts: 1, program: 4, from: 7, accepted: 8 } as const
const [width, digestWidth] = [9, 3]
const rowsPerChunk = 256

/** What a controller's decision entry and a host's logged request for it must agree on. */
export interface Reference {
  /** Of the controller's entry. */
  index: number
  facts: unknown[]
  /** From `digestOf`: the command, image and files, where this side knows them. */
  program?: string
}

/** Equal for equal lists only, as their JSON would be, in a third of the time. */
export function textOf(values: unknown[]): string {
  let text = ''
  for (const value of values) {
    if (typeof value === 'string') text += `${value.length}:${value}`
    else if (Array.isArray(value)) text += `[${textOf(value)}]`
    else text += `${typeof value === 'object' ? JSON.stringify(value) : (value ?? null)};`
  }
  return text
}

export function digestOf(values: unknown[]): string {
  return hash('sha256', textOf(values), 'binary')
}

/** References as rows of numbers outside the heap, since a long log has hundreds of thousands. */
class Rows {
  size = 0
  private readonly chunks: Float64Array[] = []

  add({ index, facts, program }: Reference): number {
    if (this.size % rowsPerChunk === 0) this.chunks.push(new Float64Array(rowsPerChunk * width))
    const row = this.size++
    this.set(row, column.index, index)
    this.setDigest(row, column.facts, digestOf(facts))
    if (program !== undefined) this.setDigest(row, column.program, program)
    return row
  }

  get(row: number, at: number): number {
    return this.chunkOf(row)[(row % rowsPerChunk) * width + at] as number
  }

  set(row: number, at: number, value: number): void {
    this.chunkOf(row)[(row % rowsPerChunk) * width + at] = value
  }

  /** For rows that were added in order of index. */
  find(index: number): number | undefined {
    const row = firstWhere(0, this.size, (at) => this.get(at, column.index) >= index)
    return row < this.size && this.get(row, column.index) === index ? row : undefined
  }

  private chunkOf(row: number): Float64Array {
    return this.chunks[Math.floor(row / rowsPerChunk)] as Float64Array
  }

  /** No part of it is 0, which stands for one that is not known. */
  private setDigest(row: number, at: number, digest: string): void {
    for (let part = 0; part < digestWidth; part++) {
      let value = 1
      for (let byte = 6 * part; byte < 6 * part + 6; byte++) value = value * 256 + digest.charCodeAt(byte)
      this.set(row, at + part, value)
    }
  }
}

export interface Resolution {
  /** The entry that holds the request, and the controller's entry that the request points at. */
  from: number
  to: number
  outcome: 'agrees' | 'beyond' | 'pruned' | 'other-entry' | 'other-program' | 'accepted-twice'
}

/** One log's decisions and received requests, kept to be compared with the other logs. */
export class References {
  private readonly decisions = new Rows()
  private readonly requests = new LazyMap<NodeId, Rows>(() => new Rows())

  addDecision(reference: Reference): void {
    this.decisions.add(reference)
  }

  addRequest(from: number, controller: NodeId, reference: Reference, accepts: boolean): void {
    const rows = this.requests.of(controller)
    const row = rows.add(reference)
    rows.set(row, column.from, from)
    rows.set(row, column.accepted, Number(accepts))
  }

  controllers(): NodeId[] {
    return [...this.requests.keys()]
  }

  /** Follows this log's requests from one controller into that controller's log, of which `first` to `size` is known. */
  *resolve(controller: NodeId, theirs: References | undefined, first: number, size: number): Generator<Resolution> {
    const rows = this.requests.of(controller)
    for (let row = 0; row < rows.size; row++) {
      const to = rows.get(row, column.index)
      const outcome = !theirs || to >= size ? 'beyond' : to < first ? 'pruned' : compare(rows, row, theirs.decisions)
      yield { from: rows.get(row, column.from), to, outcome }
    }
  }
}

function compare(requests: Rows, request: number, decisions: Rows): Resolution['outcome'] {
  const decision = decisions.find(requests.get(request, column.index))
  if (decision === undefined) return 'other-entry'
  const isSame = (digest: number): boolean => {
    for (let at = digest; at < digest + digestWidth; at++) {
      if (requests.get(request, at) !== decisions.get(decision, at)) return false
    }
    return true
  }
  if (!isSame(column.facts)) return 'other-entry'
  // In a request: it accepts a `place`. In a decision: a `place` for it has been accepted.
  if (!requests.get(request, column.accepted)) return 'agrees'
  if (decisions.get(decision, column.accepted)) return 'accepted-twice'
  decisions.set(decision, column.accepted, 1)
  return decisions.get(decision, column.program) === 0 || isSame(column.program) ? 'agrees' : 'other-program'
}
