import * as z from 'zod'
import { grantedSchema } from './devices.ts'
import { type Exit, succeeded } from './exit.ts'
import { exitSchema } from './exit-schema.ts'
import * as field from './fields.ts'
import { imagePinSchema } from './image.ts'
import { limits } from './limits.ts'
import { zoneMarkSchema } from './zone-mark.ts'

/** A replica's number, a due time in Unix milliseconds, a node's key, or the hash of a combination. */
export const slotSchema = z.string().regex(/^(?:\d{1,15}|[0-9a-f]{64})$/)

/** What a decision is for. It is signed in the header of `place`, so a host cannot alter it. */
export const placementSchema = z.object({
  slot: slotSchema,
  /** For jobs; 0 and 1 otherwise. */
  round: field.count,
  try: field.count,
  generation: field.count,
  template: field.hex12,
  /** Of the latest due time that was decided, so that a census learns it too. */
  zone: zoneMarkSchema.optional(),
})
export type Placement = z.infer<typeof placementSchema>

const refusalSchema = z.object({
  reason: z.string().max(64),
  message: field.remark,
  /** `KIND/ID`, if the hook of one device is the cause. */
  device: z.string().max(200).optional(),
})
export type Refusal = z.infer<typeof refusalSchema>

/** What a host has stored under a decision id. */
export const reportSchema = z.object({
  decision: field.hex12,
  /** Rises with every change, across restarts. */
  seq: field.count,
  state: z.enum(['in-flight', 'running', 'backoff', 'stopping', 'ended', 'refused', 'never-started']),
  healthy: z.boolean(),
  restarts: field.count,
  ports: field.mapping(field.name, field.count, limits.ports, 'ports'),
  /** Those that it was granted, if any. Release 0.1 does not say. */
  devices: grantedSchema.optional(),
  /** What it waits for, or why it is not healthy. */
  detail: field.remark.optional(),
  /** Its files are slow to arrive, but are arriving. */
  receiving: z.boolean().optional(),
  /** The last exit. Always there once it has ended. */
  exit: exitSchema.optional(),
  refusal: refusalSchema.optional(),
  /** What the tag of its image stands for. */
  image: imagePinSchema.optional(),
})
export type Report = z.infer<typeof reportSchema>

/** An end that nobody saw, as at a reboot, is no crash, and says nothing more once the service runs again. */
export function lastExit(state: Report['state'], exit: Exit | undefined): Exit | undefined {
  return exit?.reason === 'Unknown' && (state === 'running' || state === 'stopping') ? undefined : exit
}

/** An entry's index and hash in its node's log. */
export const positionSchema = z.object({ index: field.count, hash: field.hex32 })
export type Position = z.infer<typeof positionSchema>

/** How the latest try of a job's slot ended. Peers replicate these. */
export const resultSchema = z.object({
  uid: field.hex16,
  slot: slotSchema,
  round: field.count,
  try: field.count,
  decision: field.hex12,
  node: field.hex32,
  exit: exitSchema,
  /** No try was left, and a later generation's `retries` grants none. */
  final: z.boolean().optional(),
  /** What it ran. Release 0.1 gives neither. */
  generation: field.count.optional(),
  template: field.hex12.optional(),
})
export type Result = z.infer<typeof resultSchema>

/** Results merge by the highest rank. A success outranks later tries, which only `onLost: replace` can have made. */
export function rankResult(result: Result): (number | string)[] {
  const seen = (exit: Exit): number => (exit.reason === 'Unknown' ? 0 : 1)
  return [result.round, Number(succeeded(result.exit)), result.try, seen(result.exit), result.decision]
}
