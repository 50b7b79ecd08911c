import { type Alias, isAlias, isMap, isScalar, isSeq, type ParsedNode, type Scalar, type YAMLMap } from 'yaml'
import { Source } from '../model/document/source.ts'
import { aliasTargets, parseDocuments } from '../model/document/syntax.ts'
import { limits } from '../model/limits.ts'
import { quote } from '../util/text.ts'
import type { Place } from './findings.ts'

// A Compose file as a tree in which every value knows its place, through interpolation and merging.

interface Placed {
  /** Of its key, if it has one. */
  at: Place
  tag?: '!reset' | '!override'
}

export interface Text extends Placed {
  kind: 'text'
  text: string
  /** Before interpolation, and before a number was read. */
  written: string
}
export type List = Placed & { kind: 'list'; items: Tree[] }
export type Mapping = Placed & { kind: 'mapping'; entries: Map<string, Tree> }
export type Tree = Text | List | Mapping | (Placed & { kind: 'null' })

export function entriesOf(tree: Tree | undefined): Map<string, Tree> {
  return tree?.kind === 'mapping' ? tree.entries : new Map()
}

export function mappingOf(at: Place, entries: Iterable<readonly [string, Tree]> = []): Mapping {
  return { kind: 'mapping', at, entries: new Map(entries) }
}

export function looksLikeCompose(bytes: Uint8Array, name: string): boolean {
  const source = new Source(bytes, name)
  if (!/services|include/.test(source.text)) return false
  const documents = parseDocuments(source)
  // One that does not parse gets the errors of its syntax alone.
  if (/^services:/m.test(source.text)) source.throwIfWrong()
  return documents.some(
    (top) => isMap(top) && (top.has('services') || top.has('include')) && !top.has('command') && !top.has('image'),
  )
}

/** One mapping for each document of the file. */
export function readTrees(bytes: Uint8Array, name: string, dir: string): Mapping[] {
  const source: Source = new Source(bytes, name)
  const reader = new TreeReader(source, { name, text: source.text }, dir)
  const trees = parseDocuments(source).map((document) => {
    const tree = reader.read(document)
    return tree.kind === 'mapping' ? tree : source.stop(tree.at.offset, 'a Compose file is a mapping with "services"')
  })
  source.throwIfWrong()
  return trees
}

/** Compose reads a number or a boolean, and writes it out again where it needs text. */
function textOf({ value, source }: Scalar.Parsed): string {
  if (typeof value === 'boolean') return String(value)
  if (typeof value !== 'number' || !(Math.abs(value) <= Number.MAX_SAFE_INTEGER)) return source
  return String(/^0[0-7]+$/.test(source) ? Number.parseInt(source, 8) : value)
}

class TreeReader {
  private targets = new Map<Alias, ParsedNode | undefined>()
  private size = 0

  constructor(
    private readonly source: Source,
    private readonly file: Place['file'],
    private readonly dir: string,
  ) {}

  read(document: ParsedNode): Tree {
    this.targets = aliasTargets(document)
    return this.tree(document, document.range[0], 0)
  }

  private tree(node: ParsedNode | null, offset: number, depth: number): Tree {
    const at = { file: this.file, dir: this.dir, offset }
    this.size += limits.expandedBytes / limits.documentTokens + (isScalar(node) ? node.source.length : 0)
    if (this.size > limits.expandedBytes) this.source.stop(offset, 'aliases make the file too large. Use fewer')
    if (depth > limits.nesting)
      this.source.stop(offset, `this is nested more than ${limits.nesting} deep. Does an alias contain itself?`)
    if (!node) return { kind: 'null', at }
    if (isAlias(node)) {
      const target = this.targets.get(node)
      if (!target)
        this.source.report(offset, `${quote(`*${node.source}`)} names no anchor above it. If it is text, quote it`)
      return this.tree(target ?? null, offset, depth + 1)
    }
    const tag = node.tag === '!reset' || node.tag === '!override' ? node.tag : undefined
    if (node.tag && !tag && !/^tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)$/.test(node.tag))
      this.source.report(offset, `${quote(node.tag)} is read as a YAML tag. Put a value that starts with "!" in quotes`)
    if (isMap(node)) return { kind: 'mapping', at, tag, entries: this.entries(node, depth) }
    if (isSeq(node))
      return { kind: 'list', at, tag, items: node.items.map((item) => this.tree(item, item.range[0], depth + 1)) }
    if (node.value === null) return { kind: 'null', at, tag }
    return { kind: 'text', at, tag, text: textOf(node), written: node.source }
  }

  /** A mapping's own keys win over merged ones, and an earlier merge over a later. */
  private entries(node: YAMLMap.Parsed, depth: number): Map<string, Tree> {
    const entries = new Map<string, Tree>()
    const own = new Set<string>()
    for (const { key, value } of node.items) {
      const [offset] = key.range
      if (!isScalar(key))
        this.source.stop(offset, 'a key must be plain text. If this is part of a value, quote the value')
      const tree = this.tree(value, offset, depth + 1)
      if (key.source !== '<<' || key.type !== 'PLAIN') {
        if (own.has(key.source)) this.source.report(offset, `the key ${quote(key.source)} is repeated. Remove one`)
        own.add(key.source)
        entries.set(key.source, tree)
        continue
      }
      for (const merged of tree.kind === 'list' ? tree.items : [tree]) {
        if (merged.kind !== 'mapping') this.source.report(offset, '"<<" merges a mapping. Write it like <<: *defaults')
        for (const [name, part] of entriesOf(merged)) if (!entries.has(name)) entries.set(name, part)
      }
    }
    return entries
  }
}
