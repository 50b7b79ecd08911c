import { formatBytes } from '../util/quantity.ts'
import type { Remark } from './conditions.ts'
import { deviceShortage, withDevices } from './device-fit.ts'
import type { DeviceNeeds, Granted } from './devices.ts'
import { missingGrant } from './grants.ts'
import { limits } from './limits.ts'
import type { Facts, Load, Member } from './node.ts'
import { parseSelector } from './selector.ts'
import type { Spec } from './spec.ts'
import { describePort, fixedPortsOf, type Resources, resourcesOf } from './template.ts'

// Whether an instance fits on a node. The scheduler checks a host's last report, and the host its actual load.

/** What an instance holds on its host while it is live. */
export interface Needs extends DeviceNeeds {
  resources: Resources
  ports: number[]
  exclusive: boolean
  system: boolean
}

export function needsOf(spec: Spec): Needs {
  const selectors = Object.entries(spec.resources ?? {}).flatMap(([kind, asked]) =>
    typeof asked === 'object' && asked.selector ? [[kind, parseSelector(asked.selector)]] : [],
  )
  return {
    resources: resourcesOf(spec),
    ...(selectors.length > 0 && { selectors: Object.fromEntries(selectors) }),
    ports: fixedPortsOf(spec),
    exclusive: spec.exclusive ?? false,
    system: spec.kind === 'system',
  }
}

export function amountOf(resources: Resources, kind: string): number {
  return Object.hasOwn(resources, kind) ? (resources[kind] ?? 0) : 0
}

/** The load with one instance more (1) or less (-1). `held` are its devices, if its host has reported them. */
export function withInstance(load: Load, needs: Needs, sign: 1 | -1, held?: Granted): Load {
  const used = { ...load.used }
  for (const [kind, amount] of Object.entries(needs.resources)) {
    // A spec may ask for 0 of any kind of device, and keeping those keys would grow the map without bound.
    if (amount > 0) used[kind] = Math.max(0, amountOf(used, kind) + sign * amount)
  }
  const others = needs.ports.length === 0 ? load.ports : load.ports.filter((port) => !needs.ports.includes(port))
  return {
    ...load,
    ...withDevices(load, needs, sign, held),
    used,
    ports: sign > 0 && needs.ports.length > 0 ? [...others, ...needs.ports] : others,
    instances: Math.max(0, load.instances + sign),
    system: Math.max(0, load.system + (needs.system ? sign : 0)),
    exclusive: needs.exclusive ? sign > 0 : load.exclusive,
  }
}

type Offer = Pick<Facts, 'capacity' | 'devices'> | undefined

/** Why the host cannot take the instance now: `Cordoned` for a device, `NotAvailable` or `NotReady`, in that order. */
export function whyNoRoom(facts: Offer, load: Load, needs: Needs): Remark | undefined {
  const devices = deviceShortage(facts, load, needs)
  if (devices && devices.reason !== 'NotReady') return devices
  const lack = shortfall(facts?.capacity ?? {}, load, needs)
  if (lack) return { reason: 'NotAvailable', message: lack }
  return load.ready === false ? { reason: 'NotReady', message: load.reason ?? 'it is not ready' } : devices
}

/** Whether it fits once the hooks that run have ended. A device that is halted or cordoned gives no room. */
export function hasRoom(facts: Offer, load: Load, needs: Needs): boolean {
  const afterHooks = { ...load, ready: true, devices: load.devices && { ...load.devices, inHook: [] } }
  return whyNoRoom(facts, afterHooks, needs) === undefined
}

/** Why there is no room, if there is none. Devices are only counted. */
export function shortfall(capacity: Resources, load: Load, needs: Needs): string | undefined {
  if (load.exclusive) return 'an exclusive instance has it'
  if (needs.exclusive && load.instances > 0) return `it is not empty: it runs ${load.instances}`
  if (load.instances >= limits.instancesPerHost) return `it runs its limit of ${limits.instancesPerHost} instances`
  for (const kind in needs.resources) {
    const amount = amountOf(needs.resources, kind)
    const free = Math.max(0, amountOf(capacity, kind) - amountOf(load.used, kind))
    if (amount > free)
      return `it has ${formatAmount(kind, free)} ${kind} free, and ${formatAmount(kind, amount)} is needed`
  }
  const port = needs.ports.find((wanted) => load.ports.includes(wanted))
  return port === undefined ? undefined : `${describePort(port)} is taken`
}

/** How a status or a warning says that no wait will bring room. */
export const neverFits = 'it can never fit'

/** Why it would not fit even if the node ran nothing. */
export function whyTooSmall(facts: Offer, { resources }: Needs): string | undefined {
  if (!facts) return undefined
  for (const kind in resources) {
    const [amount, capacity] = [amountOf(resources, kind), amountOf(facts.capacity, kind)]
    if (amount > capacity)
      return `it has ${formatAmount(kind, capacity)} ${kind} in all, and ${formatAmount(kind, amount)} is needed`
  }
  return undefined
}

function formatAmount(kind: string, amount: number): string {
  return kind === 'memory' ? formatBytes(amount) : String(kind === 'cpu' ? amount / 1000 : amount)
}

export function listsSigner({ signers }: Facts, { id, name }: Pick<Member, 'id' | 'name'>): boolean {
  return !signers || signers.includes(id) || signers.includes(name)
}

/** Why the node's `allow` forbids the spec, if it does. Runtimes are not checked here: a node lists only allowed ones. */
export function prohibition(facts: Facts, spec: Spec, author: Pick<Member, 'id' | 'name'>): string | undefined {
  return listsSigner(facts, author) ? missingGrant(facts, spec) : `its allow.signers does not list ${author.name}`
}
