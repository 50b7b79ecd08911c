import { didYouMean } from '../util/nearest.ts'
import { clip, quote } from '../util/text.ts'
import type { Findings, Place } from './findings.ts'
import { entriesOf, type Tree } from './tree.ts'

const byteUnits = 'bkmgt'
const unitMs: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  ms: 1,
  s: 1e3,
  m: 6e4,
  h: 36e5,
  d: 864e5,
  w: 6048e5,
}

/**
 * A value of a Compose file, which may be absent. It remembers which of its keys were asked for, and `finish` refuses
 * every other, so that no key can be dropped by being forgotten.
 */
export class Section {
  private readonly asked = new Map<string, Section>()
  private parts?: Section[]
  private isHandled = false

  constructor(
    readonly tree: Tree | undefined,
    readonly path: string,
    readonly at: Place,
    readonly findings: Findings,
  ) {}

  get given(): boolean {
    return this.tree !== undefined && this.tree.kind !== 'null'
  }

  get isMapping(): boolean {
    return this.tree?.kind === 'mapping'
  }

  get wasRead(): boolean {
    return this.asked.size > 0
  }

  get(key: string): Section {
    if (this.given && !this.isMapping && !this.isHandled) this.refuse('must be a mapping of "key: value"')
    const tree = entriesOf(this.tree).get(key)
    const path = this.path ? `${this.path}.${clip(key)}` : clip(key)
    const section = this.asked.get(key) ?? new Section(tree, path, tree?.at ?? this.at, this.findings)
    this.asked.set(key, section)
    return section
  }

  entries(): [string, Section][] {
    if (this.given && !this.isMapping) this.refuse('must be a mapping of "key: value"')
    return [...entriesOf(this.tree).keys()].map((key) => [key, this.get(key)])
  }

  items(): Section[] {
    if (this.tree?.kind !== 'list')
      return (this.given && this.refuse('must be a list. Start each item with "- "')) || []
    this.parts ??= this.tree.items.map((item, at) => new Section(item, `${this.path}[${at}]`, item.at, this.findings))
    return this.parts
  }

  text(): string | undefined {
    if (this.tree?.kind === 'text') return this.tree.text
    return this.given ? this.refuse('must be text. If it holds ": ", put it in quotes') : undefined
  }

  /** Without repeats, which merging makes. */
  texts(): string[] {
    return [...new Set(this.items().flatMap((item) => item.text() ?? []))]
  }

  required(): string | undefined {
    return this.text() || (this.isHandled ? undefined : this.refuse('is missing or empty. Give it a value'))
  }

  flag(): boolean | undefined {
    return this.parsed('true or false', (text) =>
      /^(true|yes|y|on)$/i.test(text) ? true : /^(false|no|n|off)$/i.test(text) ? false : undefined,
    )
  }

  number(): number | undefined {
    return this.parsed('a number', (text) => (/^-?(\d+\.?\d*|\.\d+)$/.test(text) ? Number(text) : undefined))
  }

  bytes(): number | undefined {
    return this.parsed('a size, such as 512m or 2g', parseSize)
  }

  ms(): number | undefined {
    return this.parsed('a duration, such as 30s or 1m30s', (text) => {
      const parts = [...text.matchAll(/(\d+(?:\.\d+)?)(ns|us|µs|ms|s|m|h|d|w)/gy)]
      if (text !== '0' && (!text || parts.map(([whole]) => whole).join('') !== text)) return undefined
      return Math.round(parts.reduce((sum, [, amount, unit = '']) => sum + Number(amount) * (unitMs[unit] ?? 0), 0))
    })
  }

  /** As four octal digits. A YAML number has been read as octal already, if it was written so. */
  mode(): string | undefined {
    const { tree } = this
    return this.parsed('octal digits, such as 0440', (text) => {
      const written = tree?.kind === 'text' && !tree.written.includes('$') ? tree.written : text
      return /^(?:0o?)?([0-7]{3,4})$/.exec(written)?.[1]?.padStart(4, '0')
    })
  }

  private parsed<T>(shape: string, parse: (text: string) => T | undefined): T | undefined {
    const text = this.text()
    return text === undefined ? text : (parse(text) ?? this.refuse(`must be ${shape}, not ${quote(text)}`))
  }

  refuse(message: string): undefined {
    this.isHandled = true
    return this.findings.refuse(this.at, `${this.path} ${message}`)
  }

  warn(message: string): undefined {
    return this.findings.warn(this.at, `${this.path} ${message}`)
  }

  /** Its keys are checked elsewhere, or do not concern this run. */
  skip(): void {
    this.isHandled = true
  }

  /** Warns of each of these keys that is there. A name may hold several keys, with spaces between them. */
  ignore(reasons: Record<string, string>): void {
    for (const [section, why] of this.present(reasons)) section.warn(`is ignored: ${why}`)
  }

  unsupported(reasons: Record<string, string>): void {
    for (const [section, why] of this.present(reasons)) section.refuse(`is not supported: ${why}`)
  }

  private *present(reasons: Record<string, string>): Generator<[Section, string]> {
    for (const [keys, why] of Object.entries(reasons)) {
      for (const section of keys.split(' ').map((key) => this.get(key))) {
        section.skip()
        if (section.given) yield [section, why]
      }
    }
  }

  finish(): void {
    if (this.isHandled) return
    for (const [key, { at }] of entriesOf(this.tree)) {
      if (this.asked.has(key) || (key.startsWith('x-') && key !== 'x-berth')) continue
      const hint = key === 'x-berth' ? ' It belongs on a service' : didYouMean(key, [...this.asked.keys()])
      this.findings.refuse(
        at,
        `${this.path ? `${this.path}.` : ''}${clip(key)} is not a known key.${hint || ' Remove it'}`,
      )
    }
    for (const section of [...this.asked.values(), ...(this.parts ?? [])]) section.finish()
  }
}

/** Compose's units are powers of 1024, however they are spelt. */
export function parseSize(text: string): number | undefined {
  const [, amount, unit = 'b'] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$/.exec(text.toLowerCase()) ?? []
  return amount === undefined ? undefined : Math.floor(Number(amount) * 1024 ** byteUnits.indexOf(unit))
}
