import * as z from 'zod'
import { deviceKeys } from '../model/devices.ts'
import * as field from '../model/fields.ts'
import { imagePinSchema } from '../model/image.ts'
import { limits } from '../model/limits.ts'
import { loadSchema, type Role } from '../model/node.ts'
import { reportSchema, slotSchema } from '../model/report.ts'
import { originJson } from '../model/workload.ts'
import { surveySchema } from './survey.ts'

export interface Method<Request, Answer> {
  name: string
  /**
   * How its requests and answers are queued on a link. `bulk` is for what may be large and can wait, and for every
   * stream. `urgent` is never queued, so it is for leases only.
   */
  priority: 'urgent' | 'control' | 'bulk'
  /** The roles that may call it. */
  from: readonly Role[]
  /** Whether it refers to state that must survive a crash. Both sides then sync their commits before they sign. */
  durable: boolean
  /** Whether this request is sent periodically and may safely be handled twice. It is then repeated in short. */
  repeatable?(request: Request): boolean
  /** Whether many requests have the same body, and differ in their headers. The target then keeps a long one. */
  sameBodies?: boolean
  request: z.ZodType<Request>
  answer: z.ZodType<Answer>
}

/** Every method that has been defined, by name. */
export const methods = new Map<string, Method<unknown, unknown>>()

export function method<Request, Answer>(definition: Method<Request, Answer>): Method<Request, Answer> {
  methods.set(definition.name, definition)
  return definition
}

export const page = <T>(item: z.ZodType<T>): z.ZodType<T[]> => z.array(item).max(limits.page)
const perHost = <T>(item: z.ZodType<T>): z.ZodType<T[]> => z.array(item).max(4 * limits.instancesPerHost)
export const nothing = z.object({})

/** The claim to the highest epoch that the sender knows for a workload. The first epoch has none. */
const claim = field.bytes.optional()

/** What a host has stored about one workload. */
const newsSchema = z.object({
  uid: field.hex16,
  claim,
  /** `evidence` is the signed header of the `place`, for a decision that the receiver may not know. */
  reports: perHost(reportSchema.extend({ evidence: field.bytes.optional() })),
  /** The host's newest version of the workload, if the asker's is older. */
  version: field.bytes.optional(),
})
export type News = z.infer<typeof newsSchema>

const outcome = z.object({ news: newsSchema, load: loadSchema })
export type Outcome = z.infer<typeof outcome>

export const place = method({
  name: 'place',
  priority: 'control',
  from: ['peer'],
  durable: true,
  sameBodies: true,
  /**
   * `previous`: run the version's previous spec, on a node outside the stages so far. `image`: what its tag stands
   * for, if a host has resolved it. `avoid`: the devices to grant last, since jobs that come first wait for them.
   */
  request: z.object({
    version: field.bytes,
    previous: z.boolean(),
    claim,
    image: imagePinSchema.optional(),
    avoid: deviceKeys.optional(),
  }),
  answer: outcome,
})

export const unload = method({
  name: 'unload',
  priority: 'control',
  from: ['peer'],
  durable: true,
  request: z.object({ workload: field.name, claim, reason: field.remark }),
  answer: outcome,
})

const question = z.object({
  uid: field.hex16,
  claim,
  /** The asker's open decisions on this host. */
  decisions: perHost(field.hex12),
  /** The asker's generation of the workload, or 0. */
  generation: field.count,
  /** For how many of a job's slots, from the highest, to add the result even if an owner has recorded it. */
  results: field.count.max(limits.replicas),
})
export type Question = z.infer<typeof question>

const inventory = perHost(
  z.object({ uid: field.hex16, generation: field.count, decision: field.hex12, seq: field.count }),
)
export type Inventory = z.infer<typeof inventory>

export const status = method({
  name: 'status',
  priority: 'control',
  from: ['peer'],
  durable: true,
  request: z.object({ workloads: page(question), inventory: z.boolean(), survey: surveySchema.optional() }),
  repeatable: ({ workloads, survey }) => workloads.length === 0 && !survey,
  answer: z.object({
    /** For as many of the questions, from the first, as fit in a page. */
    workloads: page(newsSchema),
    inventory: inventory.optional(),
    /** The places in the survey of the workloads that it knows anything of. */
    named: z.array(field.count).max(limits.surveyed).optional(),
    /** Those that have raised an epoch of the questions' workloads above the claim in its news. */
    takeovers: z.array(field.bytes).max(limits.takeoversPerAnswer).optional(),
    load: loadSchema,
    roster: z.object({ digest: z.string().max(64), head: field.count }),
  }),
})

/** A host's push to an owner. */
export const tell = method({
  name: 'tell',
  priority: 'control',
  from: ['peer', 'worker'],
  durable: true,
  request: z.object({ workloads: page(newsSchema), run: field.hex12, load: loadSchema }),
  answer: z.object({ workloads: page(z.object({ uid: field.hex16, claim, recorded: z.boolean() })) }),
})

/** Asks a host to fetch a workload's files and image ahead of a `place`. */
export const prefetch = method({
  name: 'prefetch',
  priority: 'control',
  from: ['peer'],
  durable: false,
  /** `login`: the workload's `pullSecret`, encrypted to the host. */
  request: z.object({ version: field.bytes, login: field.bytes.optional() }),
  /** `receiving`: bytes of the files are arriving. */
  answer: z.object({ done: z.boolean(), failure: field.remark.optional(), receiving: z.boolean().optional() }),
})

/** A host asks for an instance's secrets. They come encrypted to it. */
export const fetchSecrets = method({
  name: 'secrets',
  priority: 'control',
  from: ['peer', 'worker'],
  durable: false,
  /** The signed header of the `place`, and the workload that came with it. */
  request: z.object({ evidence: field.bytes, version: field.bytes }),
  answer: z.object({ box: field.bytes }),
})

/** A host tells an owner what it found a tag to be, and is answered with what the first host to do so found. */
export const pinImage = method({
  name: 'pin',
  priority: 'control',
  from: ['peer', 'worker'],
  durable: true,
  request: z.object({ decision: field.hex12, image: imagePinSchema }),
  answer: z.object({ image: imagePinSchema }),
})

/** Ends a halt. */
export const ready = method({
  name: 'ready',
  priority: 'control',
  // A worker only to itself.
  from: ['peer', 'client', 'worker'],
  durable: true,
  request: z.object({ user: z.string().max(256).optional() }),
  answer: nothing,
})

const leaseRequest = z.object({
  /** `look` grants nothing. `take` is for a new token, and `keep` renews. */
  step: z.enum(['look', 'take', 'keep', 'release']),
  origin: originJson,
  slot: slotSchema,
  decision: field.hex12,
  token: field.count,
  /** The signed header of the `place`. */
  evidence: field.bytes,
})
export type LeaseRequest = z.infer<typeof leaseRequest>

const leaseAnswer = z.object({ granted: z.boolean(), token: field.count, waitMs: z.number().min(0) })
export type LeaseAnswer = z.infer<typeof leaseAnswer>

export const lease = method({
  name: 'lease',
  priority: 'urgent',
  from: ['peer', 'worker'],
  durable: false,
  request: z.object({ slots: page(leaseRequest) }),
  repeatable: ({ slots }) => slots.every(({ step }) => step === 'keep'),
  answer: z.object({ slots: page(leaseAnswer) }),
})
