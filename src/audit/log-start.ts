import { BerthError } from '../util/errors.ts'
import { hashFromBase64, hexToBase64 } from './checkpoint.ts'
import { plainText } from './lines.ts'
import { type Edge, edgeOf } from './merkle.ts'

const format = 'berth-log-start/v1'

/** Where a pruned log starts. With the entries from there on, the hashes give the log's root. */
export interface LogStart {
  first: number
  /** Of the complete subtrees over the entries before `first`, largest first. */
  hashes: string[]
}

export function startOf(edge: Edge | undefined): LogStart {
  const hashes: string[] = []
  for (let subtree = edge; subtree; subtree = subtree.before) hashes.unshift(subtree.hash)
  return { first: edge?.size ?? 0, hashes }
}

export function edgeAt({ first, hashes }: LogStart): Edge | undefined {
  let used = 0
  const edge = edgeOf(() => hashes[used++] ?? '', first)
  if (used !== hashes.length) throw new BerthError('malformed', `it needs ${used} hashes, and has ${hashes.length}`)
  return edge
}

export function formatStart({ first, hashes }: LogStart): string {
  return `${[format, first, ...hashes.map(hexToBase64)].join('\n')}\n`
}

export function parseStart(text: string): LogStart {
  const [, name, first, lines = ''] = /^(.+)\n([1-9]\d{0,13})\n((?:.{44}\n){1,64})$/.exec(plainText(text)) ?? []
  if (name !== format) throw new BerthError('malformed', 'it does not say where a log starts')
  return { first: Number(first), hashes: lines.split('\n').slice(0, -1).map(hashFromBase64) }
}
