import * as z from 'zod'
import { isBareNumber, lacksUnit, parseDuration } from '../util/duration.ts'
import { messageOf } from '../util/errors.ts'
import { parseBytes, parseCpu } from '../util/quantity.ts'
import { quote } from '../util/text.ts'
import { limits } from './limits.ts'
import { labelKeyPattern, labelValuePattern, parseSelector } from './selector.ts'

/** The longest message in a report. Earlier releases refuse a longer one. */
export const remarkLength = 2000

// The schemas of fields that workload files, node files and messages share.

/** Turns a parser into a zod refinement, whose message is the parser's error. */
export function readableBy<T>(parse: (value: T) => unknown): (value: T, context: z.RefinementCtx) => void {
  return (value, context) => {
    try {
      parse(value)
    } catch (error) {
      context.addIssue({ code: 'custom', message: messageOf(error) })
    }
  }
}

export const namePattern = /^[a-z0-9](?:[a-z0-9._-]{0,61}[a-z0-9])?$/

export const name = z
  .string()
  .regex(
    namePattern,
    `must be at most ${limits.nameLength} lower-case letters, digits, "-", "_" and ".", with a letter or digit at each end`,
  )

/** Text that can be handed to a process. */
export const text = z
  .string()
  .refine((value) => !value.includes('\0'), 'cannot hold a NUL character')
  .refine((value) => !/\p{Cs}/u.test(value), 'holds half of a Unicode character. Check its \\u escapes')

/** Ranges, and not `\p{Cf}` or `\p{Cn}`: those change with Unicode, and every node must read a spec alike. */
const unprintable = /[\p{Cc}\p{Cs}\u00ad\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff]/u

/** To podman, a name with "*" stands for variables of its own. */
export const variable = z
  .string()
  .min(1)
  .refine((name) => !/[=*]/.test(name), 'cannot hold "=" or "*"')
  .refine((name) => !unprintable.test(name), 'holds a control character or an invisible one')

export const absolutePath = text.refine(
  (path) => path.startsWith('/') && !path.split('/').includes('..'),
  'must be an absolute path with no ".."',
)

export const relativePath = text
  .min(1)
  .refine((path) => !path.startsWith('/') && !path.split('/').includes('..'), 'must be a relative path with no ".."')

/** As text, since YAML would read 440 and 0440 as decimal numbers. */
export const mode = z.string().regex(/^0?[0-7]{3,4}$/, 'must be octal digits in quotes, such as "0440"')

export const hostName = z
  .string()
  .max(253)
  .regex(/^[A-Za-z0-9_](?:[\w.-]*\w)?$/, 'must be a host name: letters, digits, "-", "_" and "."')

const archiveHashPattern = /^sha256:[0-9a-f]{64}$/
export const archiveHash = z.string().regex(archiveHashPattern, 'must be sha256: and 64 hex digits')
export const isArchiveHash = (text: string): boolean => archiveHashPattern.test(text)

export const command = z.union([
  text.min(1),
  z
    .array(text)
    .min(1)
    .refine(([program]) => program !== '', 'must start with a program, not with empty text'),
])

/** `likely` is the unit to suggest for a bare number. Where something is deleted after that time, it must not be short. */
export function duration(least = '0s', likely: 's' | 'd' = 's'): z.ZodType<string> {
  return z
    .string({
      error: ({ input }) => (typeof input === 'number' ? lacksUnit(input, likely) : undefined),
    })
    .superRefine(
      readableBy((value) => {
        if (isBareNumber(value)) throw new Error(lacksUnit(value, likely))
        if (parseDuration(value) < parseDuration(least))
          throw new Error(`${quote(value)} is too short: the least is ${least}`)
      }),
    )
    .meta({ examples: ['10s', '5m', '1h30m'] })
}

export const cpu = z.union([z.number(), z.string()]).superRefine(
  readableBy((value) => {
    if (parseCpu(value) < 10)
      throw new Error(`${quote(value)} is less than the least that can be granted, 0.01 of a core`)
  }),
)

export const memory = z.union([z.number(), z.string()]).superRefine(
  readableBy((value) => {
    const bytes = parseBytes(value)
    if (bytes < 2 ** 20) throw new Error(`${quote(value)} is only ${bytes} bytes. Give a unit, as in 128Mi`)
  }),
)

export const selector = z.string().max(4096).superRefine(readableBy(parseSelector))

export const labelKey = z
  .string()
  .regex(labelKeyPattern, 'must be letters, digits, "-", "_", "." and "/", with a letter or digit at each end')
export const labelValue = z
  .string()
  .regex(labelValuePattern, 'must be at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end')

/** A mapping with a bound on its keys, which are `things`. */
export function mapping<Value extends z.ZodType>(
  key: z.ZodString,
  value: Value,
  most: number,
  things: string,
): z.ZodRecord<z.ZodString, Value> {
  return z.record(key, value).refine((all) => Object.keys(all).length <= most, `can hold at most ${most} ${things}`)
}

export const labels = mapping(labelKey, labelValue, limits.labels, 'labels')

export const count = z.number().int().min(0)
/** Unix milliseconds that a `Date` can hold. */
export const wallMs = z.number().min(0).max(8.64e15)
export const bytes = z.custom<Uint8Array>((value) => value instanceof Uint8Array, 'must be bytes')

/** An Ed25519 public key, or a SHA-256 hash. */
export const hex32 = z.string().regex(/^[0-9a-f]{64}$/)
/** A mesh id or a workload's uid. */
export const hex16 = z.string().regex(/^[0-9a-f]{32}$/)
/** A decision id or a run id. */
export const hex12 = z.string().regex(/^[0-9a-f]{24}$/)

/** A message for people, from a node that may lie. */
export const remark = z.string().max(remarkLength)

/** A slot as a user gives it. A number in JSON is taken as its text, since views give a replica's slot as one. */
export const slotName = z.preprocess(
  (slot: string | number) => (typeof slot === 'number' ? String(slot) : slot),
  z.string().max(2 * limits.combinationBytes),
)
