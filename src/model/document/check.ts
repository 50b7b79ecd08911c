import * as z from 'zod'
import { nearest } from '../../util/nearest.ts'
import { clip, oneOf, printable, quote } from '../../util/text.ts'
import { limits } from '../limits.ts'
import {
  type Alternatives,
  accepts,
  alternativesAt,
  alternativesOf,
  choicesOf,
  fieldsOf,
  typeOf,
} from './alternatives.ts'
import { withNumbers } from './numbers.ts'

export type Path = readonly PropertyKey[]

export interface Problem {
  path: Path
  /** It follows the path in a sentence. */
  message: string
  /** Whether the key is at fault rather than its value. */
  inKey?: boolean
}

export type Checked<T> = { value: T; problems?: undefined } | { problems: Problem[] }

type Issue = z.core.$ZodIssue

/** Marks an issue for which the schema has no message of its own. */
const noMessage = '\0'

const nouns = new Map([
  ['string', 'text'],
  ['number', 'a number'],
  ['boolean', 'true or false'],
  ['array', 'a list'],
  ['object', 'a mapping of "key: value"'],
  ['record', 'a mapping of "key: value"'],
])

/** Parses what a user wrote with a schema, and explains each error in plain words. */
export function check<T>(schema: z.ZodType<T>, input: unknown): Checked<T> {
  const schemas = alternativesOf(schema)
  const problems: Problem[] = []
  if (countValues(input, schemas, [], problems) > limits.documentValues) {
    return { problems: [{ path: [], message: `holds more than ${limits.documentValues} values. Make it smaller` }] }
  }
  const result = schema.safeParse(withNumbers(input, schemas), { error: () => noMessage, reportInput: true })
  if (result.success && problems.length === 0) return { value: result.data }
  const all = problems.concat(result.error?.issues.flatMap((issue) => explain(issue, [], schemas)) ?? [])
  // What a wrong key's value ought to be is not known.
  const wrongKeys = new Set(all.flatMap(({ path, inKey }) => (inKey ? [JSON.stringify(path)] : [])))
  return { problems: all.filter(({ path, inKey }) => inKey || !wrongKeys.has(JSON.stringify(path))) }
}

/** `subject` is what to call the whole value. */
export function sentenceOf({ path, message }: Problem, subject: string): string {
  const steps = path.map((key) => (typeof key === 'number' ? `[${key}]` : `.${clip(String(key)) || '""'}`))
  return `${steps.join('').replace(/^\./, '') || subject} ${message}`
}

/** One problem a line, bounded, and safe for a terminal. */
export function listProblems<T>(problems: T[], describe: (problem: T) => string): string {
  const lines = problems.slice(0, limits.problemsShown).map((problem) => printable(clip(describe(problem), 2000)))
  if (problems.length > lines.length) lines.push(`... and at least ${problems.length - lines.length} more`)
  return lines.join('\n')
}

/** Counts the values that the schema would look at, and finds the key that zod would drop silently. */
function countValues(value: unknown, schemas: Alternatives, path: Path, problems: Problem[]): number {
  if (typeof value !== 'object' || value === null || schemas.length === 0) return 1
  let count = 1
  for (const [key, child] of Array.isArray(value) ? value.entries() : Object.entries(value)) {
    if (key === '__proto__') problems.push({ path: [...path, key], message: 'cannot be a key. Rename it', inKey: true })
    count += typeof child === 'object' ? countValues(child, alternativesAt(schemas, key), [...path, key], problems) : 1
    if (count > limits.documentValues) break
  }
  return count
}

function explain(issue: Issue, base: Path, root: Alternatives): Problem[] {
  const path = [...base, ...issue.path]
  const schemas = path.reduce<Alternatives>(alternativesAt, root)
  if (issue.code === 'unrecognized_keys') {
    const fields = fieldsOf(schemas)
    return issue.keys
      .slice(0, limits.problemsSought)
      .filter((key) => key !== '__proto__')
      .map((key) => ({ path: [...path, key], message: unknownKey(key, fields), inKey: true }))
  }
  if (issue.code === 'invalid_key') {
    return issue.issues.map((inner) => ({
      path,
      message: `is not a valid key: it ${messageFor(inner, [])}`,
      inKey: true,
    }))
  }
  // Its path ends in the key that picks the branch, but its input is the whole mapping.
  if (issue.code === 'invalid_union' && issue.discriminator !== undefined)
    return [{ path, message: mismatch(Reflect.get(Object(issue.input), issue.discriminator), schemas) }]
  if (issue.code === 'invalid_union') {
    // The branch that has the input's own type is the one that was meant.
    const meant = issue.errors.find((branch) => !branch.some(isWrongType))
    if (meant) return meant.flatMap((inner) => explain(inner, path, root))
  }
  return [{ path, message: messageFor(issue, schemas), inKey: issue.code === 'custom' && issue.params?.inKey === true }]
}

function isWrongType(issue: Issue): boolean {
  return issue.path.length === 0 && ['invalid_type', 'invalid_value', 'invalid_union'].includes(issue.code)
}

function unknownKey(key: string, fields: string[]): string {
  if (key.includes('\u00a0')) return 'holds a no-break space. Type a plain space in its place'
  const meant = nearest(key, fields)
  return `is not a known key. ${meant ? `Did you mean "${meant}"?` : `Use ${oneOf(fields)}`}`
}

function messageFor(issue: Issue, schemas: Alternatives): string {
  if (issue.code === 'invalid_format' && issue.message !== noMessage)
    return issue.message + describeBadCharacter(issue.input)
  if (issue.message !== noMessage) return issue.message
  switch (issue.code) {
    case 'too_small':
      if (issue.origin === 'string' || issue.origin === 'array') return 'cannot be empty'
      return `must be at least ${issue.minimum}`
    case 'too_big':
      if (issue.origin === 'string') return `must be at most ${issue.maximum} characters long`
      return issue.origin === 'array' ? `can list at most ${issue.maximum}` : `must be at most ${issue.maximum}`
    default:
      return mismatch(issue.input, schemas)
  }
}

/** No name, label or path with a pattern may hold such a character, and it may not show in an editor. */
function describeBadCharacter(input: unknown): string {
  const [stray] = /[^!-~]/u.exec(String(input)) ?? []
  if (stray === undefined) return ''
  const code = `U+${stray.codePointAt(0)?.toString(16).toUpperCase().padStart(4, '0')}`
  return `. It holds ${stray === ' ' ? 'a space' : /[\p{C}\p{Z}]/u.test(stray) ? `the invisible ${code}` : `"${stray}" (${code})`}`
}

function mismatch(input: unknown, schemas: Alternatives): string {
  const choices = choicesOf(schemas).map(String)
  const wanted = oneOf([...new Set([...choices, ...schemas.flatMap((schema) => nouns.get(typeOf(schema)) ?? [])])])
  if (input === undefined) return `is missing. Add it, as ${wanted}`
  if (input === null) {
    const mayBeEmpty = schemas.some((schema) => z.safeParse(schema, '').success)
    return `has no value. Give it ${wanted}${mayBeEmpty ? ' ("" is empty text)' : ''}, or remove it`
  }
  if (typeof input === 'number' && accepts(schemas, 'number')) return `must be a whole number, not ${input}`
  return `must be ${wanted}, not ${show(input)}${hintFor(input, schemas, choices)}`
}

function show(input: unknown): string {
  if (typeof input === 'object') return Array.isArray(input) ? 'a list' : 'a mapping'
  return typeof input === 'string' ? quote(input) : String(input)
}

function hintFor(input: unknown, schemas: Alternatives, choices: string[]): string {
  if (typeof input !== 'string') {
    if (accepts(schemas, 'array') && !accepts(schemas, 'string'))
      return '. Put it in brackets, or start each item with "- "'
    return accepts(schemas, 'string') && !Array.isArray(input) ? '. If it is meant as text, put it in quotes' : ''
  }
  const meant = nearest(input, choices)
  if (meant) return `. Did you mean ${meant}?`
  if (accepts(schemas, 'boolean') && /^(true|yes|y|on)$/i.test(input)) return '. Write true, with no quotes'
  if (accepts(schemas, 'boolean') && /^(false|no|n|off)$/i.test(input)) return '. Write false, with no quotes'
  return accepts(schemas, 'array') ? `. Did you mean [${clip(input)}]?` : ''
}
