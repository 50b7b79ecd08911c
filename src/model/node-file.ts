import * as z from 'zod'
import { didYouMean } from '../util/nearest.ts'
import type { Device } from './devices.ts'
import * as field from './fields.ts'
import { grantsShape } from './grants.ts'
import { ingressSchema } from './ingress.ts'
import { limits } from './limits.ts'
import { builtInLabel, type Facts } from './node.ts'
import { retainSchema } from './retention.ts'
import { sharingSchema } from './sharing.ts'

const hook = z.strictObject({
  command: field.command,
  timeout: field.duration('1ms').default('60s'),
  onFailure: z.enum(['warn', 'refuse', 'halt']).default('warn'),
  /** Whether the workload's users see what it printed when it fails. They do unless this is false. */
  showOutput: z.boolean().optional(),
})

const hooksShape = {
  beforePlace: hook.extend({ onFailure: hook.shape.onFailure.unwrap().default('refuse') }).optional(),
  afterUnload: hook
    .extend({
      onFailure: z.enum(['warn', 'halt'], 'must be warn or halt: there is nothing left to refuse').default('warn'),
    })
    .optional(),
}

const device = z.strictObject({
  id: z.string().regex(/^[\w.:/-]{1,128}$/, 'must be letters, digits, "-", "_", ".", ":" and "/"'),
  paths: z.array(field.absolutePath).optional(),
  labels: field.labels.optional(),
})

const devices = z
  .array(device)
  .max(limits.devicesPerKind)
  .refine((list) => new Set(list.map(({ id }) => id)).size === list.length, 'lists one id twice')

const nodeFileShape = z.strictObject({
  labels: field.labels
    .refine(
      (labels) => !builtInLabel(Object.keys(labels)),
      'cannot have "name", "os" or "arch", which Berth sets. Choose another key',
    )
    .default({}),
  capacity: z.strictObject({ cpu: field.cpu.optional(), memory: field.memory.optional() }).default({}),
  devices: field
    .mapping(
      field.name.refine((kind) => kind !== 'cpu' && kind !== 'memory', 'is not a device. Put it under "capacity"'),
      devices,
      limits.deviceKinds,
      'kinds of device',
    )
    .default({}),
  user: field.text.min(1).default('nobody'),
  /** From a scope to the user that runs its processes, in place of one that Berth makes up. */
  scopeUsers: field.mapping(z.string().min(1).max(limits.nameLength), field.text.min(1), 256, 'scopes').optional(),
  allow: z
    .strictObject({
      runtimes: z.array(z.enum(['process', 'container'])).optional(),
      signers: z.array(z.string().max(128)).max(256).optional(),
      exec: z.boolean().default(true),
      paths: z.array(field.absolutePath.max(4096)).max(64).default([]),
      ...grantsShape,
    })
    .prefault({}),
  hooks: z
    .strictObject({
      ...hooksShape,
      devices: field.mapping(field.name, z.strictObject(hooksShape), limits.deviceKinds, 'kinds of device').optional(),
    })
    .default({}),
  ingress: ingressSchema.optional(),
  share: sharingSchema.optional(),
  retain: retainSchema.optional(),
  containers: z
    .strictObject({
      /** The engine's program and global flags. Without it podman is tried, then docker. */
      engine: z.array(field.text).min(1).optional(),
      /** Added to every `create`. */
      runFlags: z.array(field.text).default([]),
    })
    .prefault({}),
})

export const nodeFileSchema = nodeFileShape.superRefine((nodeFile, context) => {
  const kinds = Object.keys(nodeFile.devices)
  for (const kind of Object.keys(nodeFile.hooks.devices ?? {}).filter((one) => !kinds.includes(one))) {
    const message = `is not a kind under "devices".${didYouMean(kind, kinds) || ` For one with none left, write "${kind}: []" there`}`
    context.addIssue({ code: 'custom', path: ['hooks', 'devices', kind], message, params: { inKey: true } })
  }
  if (deviceListOf(nodeFile).some(({ labels }) => labels) && !listedDevicesOf(nodeFile)) {
    const message = `has more than ${limits.deviceListBytes / 1024} KiB of ids and labels. Use fewer or shorter ones`
    context.addIssue({ code: 'custom', path: ['devices'], message })
  }
})

export type NodeFile = z.infer<typeof nodeFileShape>
export type Hook = z.infer<typeof hook>

export function deviceListOf({ devices }: NodeFile): Device[] {
  return Object.entries(devices).flatMap(([kind, list]) =>
    list.map(({ id, labels }) => ({ kind, id, ...(labels && { labels }) })),
  )
}

/** What the node tells others of its devices, unless it has none or too many. */
export function listedDevicesOf(nodeFile: NodeFile): Device[] | undefined {
  const list = deviceListOf(nodeFile)
  return list.length > 0 && JSON.stringify(list).length <= limits.deviceListBytes ? list : undefined
}

/** The facts that say which devices and hooks the node has. */
export function deviceFactsOf(nodeFile: NodeFile): Pick<Facts, 'devices' | 'hooks'> {
  return { devices: listedDevicesOf(nodeFile), hooks: Object.keys(nodeFile.hooks).length > 0 || undefined }
}

export function deviceHookOf({ hooks }: NodeFile, kind: string, name: keyof typeof hooksShape): Hook | undefined {
  return hooks.devices && Object.hasOwn(hooks.devices, kind) ? hooks.devices[kind]?.[name] : undefined
}
