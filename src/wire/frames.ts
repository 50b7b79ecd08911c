import * as z from 'zod'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { factsSchema, loadSchema } from '../model/node.ts'
import { delegationSchema } from '../model/principal.ts'
import { placementSchema, positionSchema } from '../model/report.ts'
import { positionProofSchema, signedPositionSchema } from './heads.ts'

/** Issued by a request's target: the id of its present run, and its monotonic time. */
export const ticketSchema = z.object({ run: field.hex12, at: z.number() })
export type Ticket = z.infer<typeof ticketSchema>

/** The decision that a `place` or `unload` is about, and the sender's own log entry for it. */
export const aboutSchema = placementSchema.extend({
  uid: field.hex16,
  epoch: field.count,
  decision: field.hex12,
  entry: positionSchema,
})
export type About = z.infer<typeof aboutSchema>

/** The sender is whoever signed it. */
export const requestHeaderSchema = z.object({
  method: z.string().max(64),
  to: field.hex32,
  ticket: ticketSchema,
  nonce: field.hex12,
  body: field.hex32,
  about: aboutSchema.optional(),
  /** The request has only this one's rights. Release 0.1 ignores it, so the sender checks them too. */
  principal: delegationSchema.optional(),
  /** The sender's last synced entry. */
  log: positionSchema.optional(),
})
export type RequestHeader = z.infer<typeof requestHeaderSchema>

const errorSchema = z.object({ code: z.string().max(64), message: field.remark })

export const answerHeaderSchema = z.object({
  to: field.hex32,
  /** The hash of the request's signed header, or of the nonce of a `repeat`. */
  request: field.hex32,
  body: field.hex32,
  refused: errorSchema.optional(),
  /** These two are not given to strangers. `log` is the sender's last synced entry. */
  ticket: ticketSchema.optional(),
  log: positionSchema.optional(),
})
export type AnswerHeader = z.infer<typeof answerHeaderSchema>

/** How far a node's two feeds of records reach. */
export const feedsSchema = z.object({ roster: field.count, work: field.count })
export type Feeds = z.infer<typeof feedsSchema>

/** One heartbeat is signed for all links, so that others can forward it as proof that its sender is alive. */
export const beatSchema = z.object({
  ticket: ticketSchema,
  /** Counts the daemon's starts, and `seq` its heartbeats since. */
  life: field.count,
  seq: field.count,
  /** Whether its disk is writable, so that it can act as an owner or a host. */
  able: z.boolean(),
  feeds: feedsSchema,
  /** Equal on two nodes that hold the same records of that feed. */
  digests: z.object({ roster: z.string().max(64), work: z.string().max(64) }),
  /** Peers that it does not hear, whose heartbeats it wants forwarded. */
  missing: z.array(field.hex32).max(limits.page),
  /** Workloads whose spec is of a later release. */
  unreadable: z.array(field.hex16).max(limits.page),
  load: loadSchema.optional(),
  /** On a worker, whose feeds nobody follows: the `seq` of its node info. */
  card: field.count.optional(),
  /** The sender's wall clock, in Unix milliseconds. Only `doctor` reads it. */
  wall: z.number().optional(),
})
export type Beat = z.infer<typeof beatSchema>

const records = z.array(field.bytes).max(limits.page)

export const frameSchema = z.discriminatedUnion('t', [
  z.object({ t: z.literal('request'), header: field.bytes, body: field.bytes }),
  /** `kept`: a later request with the same body may leave it empty. */
  z.object({ t: z.literal('answer'), header: field.bytes, body: field.bytes, kept: z.boolean().optional() }),
  z.object({
    t: z.literal('beat'),
    beat: field.bytes,
    /** Whether the sender has accepted a heartbeat of the receiver on this link. */
    up: z.boolean(),
    /** Its chain of admissions and its node info, until the receiver says `up`. */
    chain: records.optional(),
    /** The latest heartbeats of peers that the receiver misses. */
    news: records.optional(),
    /** Until the sender is `up`: a header signed by the receiver, naming an entry that it must prove it holds. */
    ask: signedPositionSchema.optional(),
    holding: positionProofSchema.optional(),
    /** During the handshake: the sender understands `ping`, `repeat` and `same`. */
    compact: z.boolean().optional(),
  }),
  /** Stands for an unchanged heartbeat. Like the next two it is unsigned, as the link authenticates its sender. */
  z.object({
    t: z.literal('ping'),
    /** The time of a fresh ticket. */
    at: z.number(),
    /** The `seq` of the sender's latest heartbeat, and of the latest that it sent on this link. */
    seq: field.count,
    sent: field.count,
    /** The sender wants to hear something at least this often. */
    ms: field.count,
    /** It wants a signed heartbeat now. */
    resend: z.boolean().optional(),
    news: records.optional(),
  }),
  /** Makes an earlier call again. `key` names the call and its answer, and `at` is the time of a ticket. */
  z.object({
    t: z.literal('repeat'),
    method: z.string().max(64),
    key: field.hex16,
    at: z.number(),
    nonce: field.hex12,
  }),
  /** The repeated call had the same answer. */
  z.object({ t: z.literal('same'), nonce: field.hex12 }),
  z.object({
    t: z.literal('join'),
    mesh: field.hex16,
    secret: field.hex16,
    name: field.name,
    features: factsSchema.shape.features,
  }),
  z.object({ t: z.literal('welcome'), chain: records }),
  /** An error that belongs to no request. It is unsigned: the link authenticates its sender. */
  errorSchema.extend({ t: z.literal('refusal'), records: records.optional() }),
])
export type Frame = z.infer<typeof frameSchema>
export type FrameOf<T extends Frame['t']> = Extract<Frame, { t: T }>
