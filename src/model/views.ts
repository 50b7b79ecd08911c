import * as z from 'zod'
import { statusSchema } from './conditions.ts'
import * as field from './fields.ts'
import { flagReasons } from './invite.ts'
import { roles } from './node.ts'

// The objects that the API and `--json` return. Nodes and workloads are given by name.

/** A replica's number, a combination's label, a node's name, or a due time. */
const slot = z.union([z.number(), z.string()])

export const nodeViewSchema = z.object({
  name: z.string(),
  id: z.string(),
  role: z.enum(roles),
  scope: z.string().optional(),
  /** The host names that a client with a scope may claim. */
  hosts: z.array(z.string()).optional(),
  /** Set on a node that serves host names. */
  ingress: z.boolean().optional(),
  online: z.boolean(),
  /** Whether it would take work now. */
  ready: z.boolean(),
  /** Why not; empty if it is ready. */
  reason: z.string(),
  cordoned: z.boolean(),
  draining: z.boolean(),
  /** Set if it should not have been admitted, until an operator accepts it. A host is cordoned meanwhile. */
  flagged: z.object({ reason: z.enum(flagReasons), invite: z.string(), message: z.string() }).optional(),
  labels: z.record(z.string(), z.string()),
  /** The keys of the labels that an invite or an operator has fixed. */
  vouched: z.array(z.string()).optional(),
  /** What it claims and does not get, since invites fix those keys. */
  ignoredLabels: z.record(z.string(), z.string()).optional(),
  version: z.string(),
  lastSeen: z.string().nullable(),
  addresses: z.array(z.string()),
  /** How the node that answers reaches it. */
  link: z.enum(['self', 'direct', 'relayed', 'none']),
  /** Of that link, once measured. The rate is that of its latest large transfer. */
  roundTripMs: z.number().optional(),
  bytesPerSecond: z.number().optional(),
  runtimes: z.array(z.string()),
  /** `cpu` in thousandths of a core, `memory` in bytes, and a count for each kind of device. */
  capacity: z.record(z.string(), z.number()),
  used: z.record(z.string(), z.number()),
  instances: field.count,
  /** What it cannot enforce or separate. */
  warnings: z.array(z.string()),
})
export type NodeView = z.infer<typeof nodeViewSchema>

/** `node` is the name of a member or of a token, and `id` its key. */
const actor = z.object({ node: z.string(), id: z.string(), user: z.string().optional() })
const authors = {
  /** Who wrote the spec. Its scope and `allow.signers` apply. */
  author: actor.extend({ scope: z.string().optional() }).optional(),
  /** Who made the present generation, and with which command. */
  changedBy: actor.extend({ change: z.string() }).optional(),
}

export const workloadViewSchema = z.object({
  name: z.string(),
  app: z.string().optional(),
  uid: z.string(),
  generation: field.count,
  owner: z.string(),
  epoch: field.count,
  /** The peer that reports while the owner is away. */
  standIn: z.string().optional(),
  createdAt: z.string(),
  ...authors,
  deleting: z.boolean(),
  /** Why the owner went back to this spec, if it did. */
  rolledBack: z.string().optional(),
  spec: z.record(z.string(), z.unknown()),
  status: statusSchema,
})
export type WorkloadView = z.infer<typeof workloadViewSchema>

export const instanceViewSchema = z.object({
  /** An instance has the id of its decision. */
  id: z.string(),
  workload: z.string(),
  app: z.string().optional(),
  slot,
  /** Its combination, in a job with a `matrix`. */
  matrix: z.record(z.string(), z.string()).optional(),
  node: z.string(),
  nodeId: z.string(),
  decision: z.string(),
  /** `unknown`: its decision is unsettled, or its host is lost. */
  state: z.enum(['starting', 'running', 'backoff', 'stopping', 'exited', 'unknown']),
  healthy: z.boolean(),
  exitCode: z.number().nullable(),
  /** Why it last ended, as in `Exit`. */
  reason: z.string().optional(),
  message: z.string().optional(),
  restarts: field.count,
  try: field.count,
  ports: z.record(z.string(), z.number()),
})
export type InstanceView = z.infer<typeof instanceViewSchema>

export const decisionViewSchema = z.object({
  id: z.string(),
  workload: z.string(),
  uid: z.string(),
  slot,
  node: z.string(),
  nodeId: z.string(),
  state: z.enum(['sent', 'unsettled', 'placed', 'adopted', 'refused', 'unloading', 'unloaded', 'ended']),
  reason: z.string().optional(),
  exitCode: z.number().nullable(),
  /** Whether its host is known to have started it, or to have tried to. */
  started: z.boolean(),
  /** How often its job had been restarted. Tries count anew in each round. */
  round: field.count,
  try: field.count,
  epoch: field.count,
  madeAt: z.string(),
})
export type DecisionView = z.infer<typeof decisionViewSchema>

export const explanationSchema = z.object({
  workload: z.string(),
  ...authors,
  slots: z.array(z.object({ slot, node: z.string().optional(), reason: z.string(), message: z.string() })),
  /** As in its status. */
  notes: z.array(z.string()).optional(),
  /** What the planner would do next. */
  actions: z.array(
    z.object({
      action: z.enum(['place', 'unload', 'fetch']),
      slot: slot.optional(),
      node: z.string(),
      why: z.string(),
    }),
  ),
  /** Every host as a candidate for one more copy, the best first. `help` says what would change the verdict. */
  nodes: z.array(
    z.object({
      node: z.string(),
      eligible: z.boolean(),
      reason: z.string(),
      message: z.string(),
      help: z.string().optional(),
      /** It would not fit there even if the node ran nothing. */
      tooSmall: z.boolean().optional(),
    }),
  ),
})
export type Explanation = z.infer<typeof explanationSchema>

/** Something that a drain still waits for. */
export const holdUpSchema = z.object({ workload: z.string(), slot, stuck: z.boolean(), message: z.string() })
export type HoldUp = z.infer<typeof holdUpSchema>

export const appliedSchema = z.object({
  name: z.string(),
  uid: z.string(),
  generation: field.count,
  action: z.enum(['created', 'updated', 'unchanged']),
  /** On how many of the mesh's `peers` it is known to be stored. */
  storedOn: field.count,
  peers: field.count,
  warnings: z.array(z.string()),
  /** Of a schedule: its next three due times, each with its zone's offset. */
  nextRuns: z.array(z.string()).optional(),
  /** Only for a dry run with `recreate`: the workload that must go first. With no `field` it is being deleted already. */
  recreates: z.object({ uid: z.string(), field: z.string().optional() }).optional(),
  /** Only for a dry run, which stores nothing. */
  plan: explanationSchema.optional(),
})
export type Applied = z.infer<typeof appliedSchema>
