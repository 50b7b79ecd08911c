import * as z from 'zod'
import * as field from './fields.ts'
import { limits } from './limits.ts'
import type { Requirement } from './selector.ts'

const deviceId = z.string().max(128)
const deviceKind = z.string().max(64)

export const deviceSchema = z.object({ kind: deviceKind, id: deviceId, labels: field.labels.optional() })
export type Device = z.infer<typeof deviceSchema>

/** The ids of each kind that an instance holds. */
export const grantedSchema = field.mapping(
  deviceKind,
  z.array(deviceId).max(limits.devicesPerKind),
  limits.deviceKinds,
  'kinds',
)
export type Granted = z.infer<typeof grantedSchema>

export const deviceKeys = z.array(z.string().max(200)).max(limits.devicesPerKind)

/** The devices that are not free, each as `keyOf` gives it. One may be in several lists. */
export const deviceLoadSchema = z.object({
  used: deviceKeys,
  inHook: deviceKeys,
  halted: deviceKeys,
  cordoned: deviceKeys,
})
export type DeviceLoad = z.infer<typeof deviceLoadSchema>

export interface DeviceNeed {
  kind: string
  count: number
  selector: Requirement[]
}

/** The part of `Needs` that names devices. */
export interface DeviceNeeds {
  resources: Record<string, number>
  /** For the kinds of device that have one. */
  selectors?: Record<string, Requirement[]>
}

export function keyOf({ kind, id }: Device): string {
  return `${kind}/${id}`
}

export function devicesIn(granted: Granted): Device[] {
  return Object.entries(granted).flatMap(([kind, ids]) => ids.map((id) => ({ kind, id })))
}

export function deviceNeedsOf({ resources, selectors = {} }: DeviceNeeds): DeviceNeed[] {
  return Object.entries(resources).flatMap(([kind, count]) =>
    kind === 'cpu' || kind === 'memory' || count === 0
      ? []
      : { kind, count, selector: (Object.hasOwn(selectors, kind) && selectors[kind]) || [] },
  )
}
