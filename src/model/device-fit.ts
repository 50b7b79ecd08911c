import { canonicalJson } from '../util/hash.ts'
import { listSome } from '../util/list-some.ts'
import type { Remark } from './conditions.ts'
import {
  type Device,
  type DeviceLoad,
  type DeviceNeed,
  type DeviceNeeds,
  deviceNeedsOf,
  devicesIn,
  type Granted,
  keyOf,
} from './devices.ts'
import type { Facts, Load } from './node.ts'
import { formatRequirement, matches } from './selector.ts'

// Which devices an instance can be granted. A host that lists none in its facts has its devices only counted.

type Listing = Pick<Facts, 'devices'> | undefined

function matching(devices: Device[], { kind, selector }: DeviceNeed): Device[] {
  return devices.filter((device) => device.kind === kind && matches(device.labels ?? {}, selector))
}

function without(devices: Device[], ...lists: string[][]): Device[] {
  const excluded = new Set(lists.flat())
  return devices.filter((device) => !excluded.has(keyOf(device)))
}

/** The first that match and are free and ready. There may be too few. */
export function pickDevices(devices: Device[], load: DeviceLoad, need: DeviceNeed): Device[] {
  return without(matching(devices, need), load.used, load.inHook, load.halted, load.cordoned).slice(0, need.count)
}

/**
 * The devices of a load with one instance more or less. Only the host picks devices, so for an instance that it has
 * not reported, its needs are kept. Release 0.1 reported none, and had no selectors, so any of the kind stand for them.
 */
export function withDevices(
  load: Load,
  needs: DeviceNeeds,
  sign: 1 | -1,
  held?: Granted,
): Pick<Load, 'devices' | 'ungranted'> {
  const { devices, ungranted = [] } = load
  const wanted = devices ? deviceNeedsOf(needs) : []
  if (!devices || wanted.length === 0) return {}
  const heldKeys = held && devicesIn(held).map(keyOf)
  if (sign > 0) {
    return heldKeys
      ? { devices: { ...devices, used: [...devices.used, ...heldKeys] } }
      : { ungranted: [...ungranted, needs] }
  }
  const at = held ? -1 : ungranted.findLastIndex((other) => canonicalJson(other) === canonicalJson(needs))
  if (at >= 0) return { ungranted: ungranted.toSpliced(at, 1) }
  const freed =
    heldKeys ??
    wanted.flatMap(({ kind, count }) => devices.used.filter((key) => key.startsWith(`${kind}/`)).slice(0, count))
  return { devices: { ...devices, used: devices.used.filter((key) => !freed.includes(key)) } }
}

function afterGranting(devices: Device[], reported: DeviceLoad, ungranted: DeviceNeeds[] = []): DeviceLoad {
  const load = { ...reported, used: [...reported.used] }
  for (const need of ungranted.flatMap(deviceNeedsOf)) load.used.push(...pickDevices(devices, load, need).map(keyOf))
  return load
}

function describeNeed({ kind, selector }: DeviceNeed): string {
  return selector.length === 0 ? kind : `${kind} with ${selector.map(formatRequirement).join(',').slice(0, 100)}`
}

/** Why the node's devices would not do even if all were free. */
export function deviceMismatch(facts: Facts, needs: DeviceNeeds): string | undefined {
  for (const need of deviceNeedsOf(needs)) {
    const { kind, count, selector } = need
    const counted = selector.length === 0 && Object.hasOwn(facts.capacity, kind) ? (facts.capacity[kind] ?? 0) : 0
    const has = facts.devices ? matching(facts.devices, need).length : counted
    if (has < count) return `it has ${has === 0 ? 'no' : `only ${has}`} ${describeNeed(need)}`
  }
  return undefined
}

/** Why too few of the devices that match can be granted now. Of several kinds, the earliest reason is given. */
export function deviceShortage(facts: Listing, load: Load, needs: DeviceNeeds): Remark | undefined {
  const devices = facts?.devices
  if (!devices || !load.devices) return undefined
  const wanted = deviceNeedsOf(needs)
  if (wanted.length === 0) return undefined
  const states = afterGranting(devices, load.devices, load.ungranted)
  const remarks = wanted.map((need) => shortageOf(matching(devices, need), states, need))
  return ['Cordoned', 'NotAvailable', 'NotReady'].flatMap(
    (reason) => remarks.find((one) => one?.reason === reason) ?? [],
  )[0]
}

/** Whether enough devices can be granted now, none of which has one of these keys. */
export function fitsWithout(facts: Listing, load: Load, needs: DeviceNeeds, keys: string[]): boolean {
  if (!facts?.devices || !load.devices) return false
  const devices = { ...load.devices, halted: [...load.devices.halted, ...keys] }
  return deviceShortage(facts, { ...load, devices }, needs) === undefined
}

function shortageOf(all: Device[], load: DeviceLoad, need: DeviceNeed): Remark | undefined {
  const { kind, count } = need
  const those = (devices: Device[], among: string[], state: string): string[] => {
    const ids = devices.filter((device) => among.includes(keyOf(device))).map(({ id }) => id.slice(0, 40))
    return ids.length === 0 ? [] : [`its ${kind} ${listSome(ids)} ${ids.length > 1 ? 'are' : 'is'} ${state}`]
  }
  const open = without(all, load.cordoned)
  if (open.length < count && all.length >= count)
    return { reason: 'Cordoned', message: those(all, load.cordoned, 'cordoned').join() }
  const free = without(open, load.used)
  if (free.length < count)
    return {
      reason: 'NotAvailable',
      message: `it has ${free.length} ${describeNeed(need)} free, and ${count} is needed`,
    }
  const working = without(free, load.halted)
  if (without(working, load.inHook).length >= count) return undefined
  const causes = [...those(free, load.halted, 'halted'), ...those(working, load.inHook, 'running a hook')]
  return { reason: 'NotReady', message: causes.join(', and ') }
}

/** Marks as used those that match and are free, ready ones first, and counts them by kind. Nothing if none are listed. */
export function withDevicesKept(
  facts: Listing,
  { devices: load }: Load,
  needs: DeviceNeeds,
): { devices: DeviceLoad; counts: Record<string, number> } | undefined {
  const all = facts?.devices
  if (!all || !load) return undefined
  const inHook = (device: Device): number => Number(load.inHook.includes(keyOf(device)))
  const ranked = all.toSorted((a, b) => inHook(a) - inHook(b))
  const picks = deviceNeedsOf(needs).map((need) => ({ need, kept: pickDevices(ranked, { ...load, inHook: [] }, need) }))
  return {
    devices: { ...load, used: [...load.used, ...picks.flatMap(({ kept }) => kept.map(keyOf))] },
    counts: Object.fromEntries(picks.map(({ need, kept }) => [need.kind, kept.length])),
  }
}
