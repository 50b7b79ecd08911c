import * as z from 'zod'
import { BerthError } from '../util/errors.ts'
import { type DeviceNeeds, deviceLoadSchema, deviceSchema } from './devices.ts'
import * as field from './fields.ts'
import { grantsSchema } from './grants.ts'
import { limits } from './limits.ts'
import type { Role } from './roles.ts'

export { isHost, type Role, roles } from './roles.ts'

/** A node's Ed25519 public key, in hex. */
export type NodeId = string

export interface Member {
  id: NodeId
  name: string
  role: Role
  /** For a client: the prefix of the workloads and secrets that it may use. */
  scope?: string
  /** For a client with a scope: the host names that it may claim. */
  hosts?: string[]
}

/** Who asked for a change: the node that signed it, and the user name that its CLI gave. */
export interface Actor {
  node: string
  id: NodeId
  user?: string
}

/** For a sentence. */
export function withArticle(role: Role): string {
  return `${role === 'auditor' ? 'an' : 'a'} ${role}`
}

/** Whether the member cosigns and mirrors the others' logs. */
export function isWitness({ role }: Member): boolean {
  return role === 'peer' || role === 'auditor'
}

/** Whether the member may apply, read and follow a workload or secret of this name. */
export function mayUse({ role, scope }: Member, name: string): boolean {
  return role === 'peer' || (role === 'client' && name.startsWith(scope ?? ''))
}

/** Peers and unscoped clients. */
export function isTrusted(member: Member): boolean {
  return mayUse(member, '')
}

export function requireTrusted(member: Member, action: string): void {
  if (!isTrusted(member)) throw new BerthError('forbidden', `only a peer or a client with no scope may ${action}`)
}

export function requireUse(member: Member, name: string): void {
  if (mayUse(member, name)) return
  const why = member.role === 'client' ? `its names must start with "${member.scope}"` : 'use a peer or a client'
  throw new BerthError(
    'forbidden',
    `${member.name} is ${withArticle(member.role)}, and may not ${name ? `use "${name}"` : 'read workloads'}: ${why}`,
  )
}

/** CPU, memory, and the kinds of device that a node has or had when its instances were placed. */
const amounts = field.mapping(z.string().max(64), field.count, 4 * limits.deviceKinds, 'kinds')

/** A node's static description: it changes with its node file, its addresses and its container engine. */
export const factsSchema = z.object({
  addresses: z.array(z.string().max(300)).max(limits.addresses),
  version: z.string().max(64),
  /** See `features`. Release 0.1 lists none. */
  features: z.array(z.string().max(64)).max(256).optional(),
  /** The release of the time zone database that its Node.js has, such as 2026a. */
  zoneRules: z.string().max(32).optional(),
  /** Those of its node file, of its flags, and Berth's own. */
  labels: field.mapping(field.labelKey, field.labelValue, 3 * limits.labels, 'labels'),
  runtimes: z.array(z.string().max(32)).max(16),
  capacity: amounts,
  /** Absent from a node that has none, is of release 0.1, or has more than `limits.deviceListBytes` of them. */
  devices: z.array(deviceSchema).max(limits.devicesPerKind).optional(),
  /** Its node file has a hook. */
  hooks: z.boolean().optional(),
  signers: z.array(z.string().max(128)).max(256).optional(),
  paths: z.array(z.string().max(4096)).max(64),
  /** The rest of its node file's `allow`. */
  allow: grantsSchema.optional(),
  /** Its node file has `ingress`. */
  ingress: z.boolean().optional(),
  warnings: z.array(field.remark).max(16),
})
export type Facts = z.infer<typeof factsSchema>

/** What a host has in use, as it reports it. */
export const loadSchema = z.object({
  /** Rises with every change to the load or to an instance, within one run of the daemon. */
  seq: field.count,
  used: amounts,
  /** Where its facts list them. */
  devices: deviceLoadSchema.optional(),
  /** The fixed ports of its live instances. */
  ports: z.array(field.count).max(65_535),
  instances: field.count,
  /** How many of those are of kind `system`. */
  system: field.count,
  exclusive: z.boolean(),
  /** Absent counts as ready. */
  ready: z.boolean().optional(),
  reason: field.remark.optional(),
  /** Its machine is going down, and has stopped or is stopping all that it runs. */
  shuttingDown: z.boolean().optional(),
})
export type Load = z.infer<typeof loadSchema> & {
  /** Only in a plan: the instances that are counted in, and whose devices the host has yet to pick. */
  ungranted?: DeviceNeeds[]
}

export const noLoad: Load = { seq: 0, used: {}, ports: [], instances: 0, system: 0, exclusive: false }

/** What operators have set on a node: cordon, drain and labels. */
export const settingsSchema = z.object({
  cordoned: z.boolean(),
  draining: z.boolean(),
  /** Laid over the node's own labels; `null` removes one. */
  labels: z.record(field.labelKey, field.labelValue.nullable()),
})
export type Settings = z.infer<typeof settingsSchema>

export const noSettings: Settings = { cordoned: false, draining: false, labels: {} }

/** The first of these keys that Berth sets itself. */
export function builtInLabel(keys: string[]): string | undefined {
  return keys.find((key) => ['name', 'os', 'arch'].includes(key))
}

/** Whether the member gets the work feed, or its scope's part of it. */
export function followsWork({ role }: Pick<Member, 'role'>): boolean {
  return role === 'peer' || role === 'client'
}
