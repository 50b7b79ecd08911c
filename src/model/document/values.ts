import { type Alias, isAlias, isMap, isScalar, isSeq, type ParsedNode, type Scalar, type YAMLMap } from 'yaml'
import { quote } from '../../util/text.ts'
import { limits } from '../limits.ts'
import { type Alternatives, accepts, alternativesAt, choicesOf, fieldsOf } from './alternatives.ts'
import type { Problem } from './check.ts'
import type { Source } from './source.ts'
import { aliasTargets } from './syntax.ts'

/** A value, and where it and each of its parts were written. */
export interface Located {
  value: unknown
  offset: number
  keyOffset?: number
  parts?: Map<PropertyKey, Located>
  /** Its error is reported already. */
  wrong?: boolean
}

/** Where to point for a problem; nowhere if it only follows from an error that is reported already. */
export function offsetOf(root: Located, { path, inKey }: Problem): number | undefined {
  let found = root
  for (const key of path) {
    const part = found.parts?.get(key)
    if (!part) break
    found = part
  }
  if (found.wrong) return undefined
  return inKey || found.parts || found.value === null ? (found.keyOffset ?? found.offset) : found.offset
}

/** Turns YAML nodes into plain values. The schema, not YAML's guess, says which of them are text. */
export class ValueReader {
  private targets = new Map<Alias, ParsedNode | undefined>()
  private size = 0

  constructor(private readonly source: Source) {}

  read(document: ParsedNode, schemas: Alternatives): Located {
    this.targets = aliasTargets(document)
    return this.node(document, schemas, 0)
  }

  private node(node: ParsedNode, schemas: Alternatives, depth: number): Located {
    const [offset] = node.range
    this.countExpansion(node, depth)
    if (isAlias(node)) {
      const target = this.targets.get(node)
      if (target) return this.node(target, schemas, depth + 1)
      return this.refuse(
        offset,
        `${quote(`*${node.source}`)} names no anchor above it. If it is text, put it in quotes`,
      )
    }
    if (node.tag && !/^tag:yaml\.org,2002:(str|int|float|bool|map|seq)$/.test(node.tag)) {
      const start = Math.max(0, this.source.text.lastIndexOf('!', offset - 1))
      return this.refuse(start, `${quote(node.tag)} is read as a YAML tag. Put a value that starts with "!" in quotes`)
    }
    if (isMap(node)) return this.mapping(node, schemas, depth)
    if (!isSeq(node)) return this.scalar(node, schemas)
    const itemSchemas = alternativesAt(schemas, 0)
    const items = node.items.map((item) => this.nodeOrText(item, itemSchemas, depth + 1))
    return { value: items.map(({ value }) => value), offset, parts: new Map(items.entries()) }
  }

  /** In a list or under a user-defined key, `null` and `~` are ordinary text. */
  private nodeOrText(node: ParsedNode, schemas: Alternatives, depth: number): Located {
    const found = this.node(node, schemas, depth)
    const scalar = isAlias(node) ? this.targets.get(node) : node
    const typed = found.value === null && isScalar(scalar) && accepts(schemas, 'string') && scalar.source
    return typed ? { ...found, value: typed } : found
  }

  private scalar({ value, source, type, range: [offset] }: Scalar.Parsed, schemas: Alternatives): Located {
    if (type === 'PLAIN' && /^[“”‘’„].*[“”‘’]$/.test(source)) {
      return this.refuse(offset, 'curly quotes do not quote. Use straight ones: " or \'')
    }
    if (value === null) {
      const mapping = accepts(schemas, 'object', 'record') && schemas.length === 1
      return { value: mapping ? {} : null, offset }
    }
    const wanted = accepts(schemas, typeof value) || choicesOf(schemas).some((choice) => typeof choice === typeof value)
    return { value: !wanted && accepts(schemas, 'string') ? source : value, offset }
  }

  private mapping(node: YAMLMap.Parsed, schemas: Alternatives, depth: number): Located {
    const fields = fieldsOf(schemas)
    const parts = new Map<PropertyKey, Located>()
    const written = new Set<string>()
    for (const { key, value } of node.items) {
      const [keyOffset] = key.range
      this.countExpansion(key, depth)
      if (!isScalar(key) || key.tag) {
        return this.refuse(keyOffset, 'a key must be plain text. If this is part of a value, put the value in quotes')
      }
      const name = key.source
      if (written.has(name)) {
        const remedy = name === '<<' ? 'Merge several as in <<: [*a, *b]' : 'Remove one, or put "---" between workloads'
        this.source.report(keyOffset, `the key ${quote(name)} is repeated. ${remedy}`)
        continue
      }
      written.add(name)
      if (!value) parts.set(name, { value: null, offset: keyOffset })
      else if (name === '<<' && key.type === 'PLAIN') this.merge(value, schemas, depth, parts)
      else {
        const read = fields.includes(name) ? this.node : this.nodeOrText
        parts.set(name, { ...read.call(this, value, alternativesAt(schemas, name), depth + 1), keyOffset })
      }
    }
    // `fromEntries` defines its keys, so `__proto__` is one like any other.
    const value = Object.fromEntries([...parts].map(([name, part]) => [name, part.value]))
    return { value, offset: node.range[0], parts }
  }

  /** A mapping's own keys win over merged ones, and an earlier merge over a later. */
  private merge(from: ParsedNode, schemas: Alternatives, depth: number, into: Map<PropertyKey, Located>): void {
    for (const node of isSeq(from) ? from.items : [from]) {
      const { value, parts, wrong } = this.node(node, schemas, depth + 1)
      if (!parts || Array.isArray(value)) {
        if (!wrong) this.source.report(node.range[0], '"<<" merges a mapping. Write it like <<: *defaults')
        continue
      }
      for (const [name, part] of parts) if (!into.has(name)) into.set(name, part)
    }
  }

  /** Aliases can multiply a small file, so the limits apply to what it expands to. */
  private countExpansion(node: ParsedNode, depth: number): void {
    const nodeBytes = limits.expandedBytes / limits.documentTokens
    this.size += nodeBytes + (isScalar(node) ? node.source.length : 0)
    if (this.size > limits.expandedBytes) {
      this.source.stop(node.range[0], 'aliases make the file too large. Use fewer, or split the file')
    }
    if (depth > limits.nesting) {
      this.source.stop(node.range[0], `this is nested more than ${limits.nesting} deep. Does an alias contain itself?`)
    }
  }

  private refuse(offset: number, message: string): Located {
    this.source.report(offset, message)
    return { value: null, offset, wrong: true }
  }
}
