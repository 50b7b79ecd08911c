import * as z from 'zod'
import * as field from '../model/fields.ts'
import { BerthError } from '../util/errors.ts'
import { plainText } from './lines.ts'

export const receiptFormat = 'berth-receipt/v1'

const text = z.string()

/** What the rules must remember of a log's earlier entries. */
const stateSchema = z.object({
  live: z.array(z.tuple([text, text])),
  tombstoned: z.array(text),
  frozen: z.array(text),
  claimed: z.array(z.tuple([text, z.number()])),
  tokens: z.array(z.tuple([text, z.object({ name: text, scope: text.optional(), readOnly: z.boolean() })])),
})
export type ReplayState = z.infer<typeof stateSchema>

const receiptSchema = z.object({
  format: z.literal(receiptFormat),
  mesh: field.hex16,
  out: z.array(field.hex32),
  forked: z.array(field.hex32),
  /** The members whose logs it does not have. */
  absent: z.array(field.hex32),
  /** The records that a log held and the roster did not. */
  unlisted: z.array(z.object({ kind: text, node: text, signer: text.optional() })),
  logs: z.array(
    z.object({
      name: text,
      node: field.hex32,
      size: field.count,
      root: field.hex32,
      verifiedFrom: field.count,
      /** The first entry whose request could not be compared with its decision. */
      uncomparedFrom: field.count.optional(),
      state: stateSchema,
    }),
  ),
})

/** All that a later export is checked against, in place of the export that it was made of. */
export type Receipt = z.infer<typeof receiptSchema>

export function formatReceipt(receipt: Receipt): string {
  return `${JSON.stringify(receipt)}\n`
}

export function parseReceipt(text: string): Receipt {
  let value: { format?: unknown } | null
  try {
    value = JSON.parse(plainText(text))
  } catch {
    value = null
  }
  const { data } = receiptSchema.safeParse(value)
  if (data) return data
  const later =
    value?.format !== receiptFormat && typeof value?.format === 'string' && value.format.startsWith('berth-receipt/')
  const remedy = 'Name an export, or a file that "berth audit verify --receipt" wrote'
  throw new BerthError('invalid', later ? 'it is of another format. Upgrade Berth' : `it is not a receipt. ${remedy}`)
}
