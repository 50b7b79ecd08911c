import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'

const uidBytes = 16

const uids = field.bytes.refine(({ length }) => length % uidBytes === 0 && length <= limits.surveyed * uidBytes)

export function packUids(list: string[]): Uint8Array {
  return Buffer.from(list.join(''), 'hex')
}

export function unpackUids(packed: Uint8Array): string[] {
  const bytes = Buffer.from(packed)
  return Array.from({ length: bytes.length / uidBytes }, (_, at) =>
    bytes.toString('hex', at * uidBytes, (at + 1) * uidBytes),
  )
}

/** A peer's word that it has claimed this counter of each workload. It is signed in the domain of records, and is in no feed. */
export const takeoverSchema = z.object({ kind: z.literal('takeover'), counter: field.count.min(2), uids })

/**
 * Asks a host which of many workloads it knows anything of. An owner names them in a signed `takeover`, and a stand-in
 * in `uids`. With `results`, a job's result counts even if an owner has recorded it.
 */
export const surveySchema = z.union([
  z.object({ takeover: field.bytes, results: z.boolean() }),
  z.object({ uids, results: z.boolean() }),
])
export type SurveyQuestion = z.infer<typeof surveySchema>
