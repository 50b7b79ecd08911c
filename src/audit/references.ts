import { hash } from 'node:crypto'
import type { NodeId } from '../model/node.ts'
import { LazyMap } from '../util/lazy-map.ts'

const indexBytes = 6
const digestBytes = 16
const [factsAt, programAt, extraAt] = [indexBytes, indexBytes + digestBytes, indexBytes + 2 * digestBytes]
const rowsPerChunk = 4096

/** What a controller's decision entry and a host's logged request for it must agree on. */
export interface Reference {
  /** Of the controller's entry. */
  index: number
  facts: unknown[]
  /** From `digestOf`: the command, image and files, where this side knows them. */
  program?: string
}

export function digestOf(values: unknown[]): string {
  return hash('sha256', JSON.stringify(values), 'hex')
}

/** References as rows of bytes outside the heap, since a long log has hundreds of thousands. */
class Rows {
  size = 0
  private readonly chunks: Buffer[] = []
  private readonly width = extraAt + indexBytes + 1

  add({ index, facts, program = '' }: Reference): Buffer {
    if (this.size % rowsPerChunk === 0) this.chunks.push(Buffer.alloc(rowsPerChunk * this.width))
    const row = this.at(this.size++)
    row.writeUIntBE(Math.min(index, 2 ** 48 - 1), 0, indexBytes)
    row.write(digestOf(facts), factsAt, digestBytes, 'hex')
    row.write(program, programAt, digestBytes, 'hex')
    return row
  }

  at(position: number): Buffer {
    const start = (position % rowsPerChunk) * this.width
    return (this.chunks[Math.floor(position / rowsPerChunk)] as Buffer).subarray(start, start + this.width)
  }

  /** For rows that were added in order of index. */
  find(index: number): Buffer | undefined {
    for (let [low, high] = [0, this.size]; low < high; ) {
      const middle = Math.floor((low + high) / 2)
      const found = this.at(middle).readUIntBE(0, indexBytes)
      if (found === index) return this.at(middle)
      if (found < index) low = middle + 1
      else high = middle
    }
    return undefined
  }
}

/** In a request: it accepts a `place`. In a decision: a `place` for it has been accepted. */
const acceptedAt = extraAt + indexBytes
const unknownProgram = Buffer.alloc(digestBytes)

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
    const row = this.requests.of(controller).add(reference)
    row.writeUIntBE(from, extraAt, indexBytes)
    row[acceptedAt] = Number(accepts)
  }

  controllers(): NodeId[] {
    return [...this.requests.keys()]
  }

  /** Follows this log's requests from one controller into that controller's log, of which `first` to `size` is known. */
  *resolve(controller: NodeId, theirs: References | undefined, first: number, size: number): Generator<Resolution> {
    const rows = this.requests.of(controller)
    for (let position = 0; position < rows.size; position++) {
      const row = rows.at(position)
      const to = row.readUIntBE(0, indexBytes)
      const outcome = !theirs || to >= size ? 'beyond' : to < first ? 'pruned' : compare(row, theirs.decisions.find(to))
      yield { from: row.readUIntBE(extraAt, indexBytes), to, outcome }
    }
  }
}

function compare(request: Buffer, decision: Buffer | undefined): Resolution['outcome'] {
  if (!decision?.subarray(factsAt, programAt).equals(request.subarray(factsAt, programAt))) return 'other-entry'
  if (!request[acceptedAt]) return 'agrees'
  if (decision[acceptedAt]) return 'accepted-twice'
  decision[acceptedAt] = 1
  const program = decision.subarray(programAt, extraAt)
  return program.equals(unknownProgram) || program.equals(request.subarray(programAt, extraAt))
    ? 'agrees'
    : 'other-program'
}
