import type { Heartbeats } from '../../mesh/heartbeats.ts'
import type { Roster } from '../../mesh/roster.ts'
import { pickDevices } from '../../model/device-fit.ts'
import type { DeviceVerb, HookFailure } from '../../model/device-views.ts'
import { type Device, type DeviceLoad, deviceNeedsOf, devicesIn, type Granted, keyOf } from '../../model/devices.ts'
import { amountOf, type Needs } from '../../model/fit.ts'
import type { Actor, Load } from '../../model/node.ts'
import { deviceListOf, listedDevicesOf, type NodeFile } from '../../model/node-file.ts'
import type { Store } from '../../store/store.ts'
import type { MemoryTable } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import { BerthError } from '../../util/errors.ts'
import { didYouMean } from '../../util/nearest.ts'
import { quote } from '../../util/text.ts'
import type { Instance } from '../instance.ts'
import type { Instances } from '../instances.ts'

export interface DevicesParts {
  store: Store
  roster: Roster
  heartbeats: Heartbeats
  instances: Instances
  nodeFile(): NodeFile
}

/** What is stored of a device. It stays when the device leaves the node file, so that it comes back as it was. */
export interface DeviceState {
  cordonedBy?: Actor
  halt?: HookFailure
  /** `Store.age` when its `beforePlace` last turned a placement down, if it has not passed since. */
  refusedAtMs?: number
}

type Holders = Map<string, { device: Device; instance: Instance }>

export const deviceStatuses = ['free', 'in-use', 'hook', 'halted', 'cordoned'] as const
export type DeviceStatus = (typeof deviceStatuses)[number]

/** This host's devices: who has each, and which may be granted. */
export class Devices {
  constructor(
    private readonly parts: DevicesParts,
    private readonly states: MemoryTable<DeviceState>,
  ) {}

  /** Those of the node file. */
  all(): Device[] {
    return deviceListOf(this.parts.nodeFile())
  }

  /** Those that have left the node file, and that an instance or its hook still has. */
  removed(holders: Holders = this.holders()): Device[] {
    const present = new Set(this.all().map(keyOf))
    return [...holders.values()].flatMap(({ device }) => (present.has(keyOf(device)) ? [] : device))
  }

  stateOf(device: Device): DeviceState {
    return this.states.get(keyOf(device)) ?? {}
  }

  /** By key. An instance that has ended keeps a device until that device's `afterUnload` has. */
  holders(): Holders {
    const held = this.parts.instances.withDevices().flatMap((instance) => {
      const devices = instance.phase === 'ended' ? (instance.deviceHooks ?? []) : devicesIn(instance.devices)
      return devices.map(({ kind, id }) => ({ device: { kind, id }, instance }))
    })
    return new Map(held.map((one) => [keyOf(one.device), one]))
  }

  /** As users are shown it. `holder` is the one from `holders`. */
  statusOf(device: Device, holder: Instance | undefined): DeviceStatus {
    const { halt, cordonedBy } = this.stateOf(device)
    if (halt) return 'halted'
    if (holder) return holder.deviceHooks?.some((owed) => keyOf(owed) === keyOf(device)) ? 'hook' : 'in-use'
    return cordonedBy ? 'cordoned' : 'free'
  }

  /** Of the devices in the node file. */
  load(holders: Holders = this.holders()): DeviceLoad {
    const keys = this.all().map(keyOf)
    return {
      used: keys.filter((key) => (holders.get(key)?.instance.phase ?? 'ended') !== 'ended'),
      inHook: keys.filter((key) => holders.get(key)?.instance.deviceHooks?.some((owed) => keyOf(owed) === key)),
      halted: keys.filter((key) => this.states.get(key)?.halt),
      cordoned: keys.filter((key) => this.states.get(key)?.cordonedBy),
    }
  }

  /** A device that has left the node file is no part of the capacity, so it must not count as used either. */
  addTo(load: Load): Load {
    const used = { ...load.used }
    const holders = this.holders()
    for (const device of this.removed(holders)) {
      if (holders.get(keyOf(device))?.instance.phase !== 'ended')
        used[device.kind] = Math.max(0, amountOf(used, device.kind) - 1)
    }
    return { ...load, used, ...(listedDevicesOf(this.parts.nodeFile()) && { devices: this.load(holders) }) }
  }

  /**
   * In the order of the node file, but those that refused a placement later, so that one bad device stalls no job, and
   * those of `avoid` last.
   */
  grant(needs: Needs, avoid: string[] = []): Granted {
    const avoided = new Set(avoid)
    const isAvoided = (device: Device): number => Number(avoided.has(keyOf(device)))
    const refusedAtMs = (device: Device): number => this.stateOf(device).refusedAtMs ?? -1
    const ranked = this.all().toSorted((a, b) => isAvoided(a) - isAvoided(b) || refusedAtMs(a) - refusedAtMs(b))
    const kinds = Object.keys(this.parts.nodeFile().devices).filter((kind) => Object.hasOwn(needs.resources, kind))
    const picked = deviceNeedsOf(needs).flatMap((need) => pickDevices(ranked, this.load(), need))
    return Object.fromEntries(kinds.map((kind) => [kind, picked.flatMap((one) => (one.kind === kind ? one.id : []))]))
  }

  update(tx: Transaction, device: Device, change: DeviceState): void {
    const state = { ...this.stateOf(device), ...change }
    if (Object.values(state).some((value) => value !== undefined)) this.states.put(tx, keyOf(device), state)
    else this.states.delete(tx, keyOf(device))
  }

  /** `name` is an id, or `KIND/ID`. */
  change(name: string, verb: DeviceVerb, actor: Actor): void {
    const { store, roster } = this.parts
    const device = this.find(name)
    const { cordonedBy, halt } = this.stateOf(device)
    if ({ cordon: cordonedBy, uncordon: !cordonedBy, ready: !halt }[verb]) return
    const changes = {
      cordon: { cordonedBy: actor },
      uncordon: { cordonedBy: undefined },
      ready: { halt: undefined, refusedAtMs: undefined },
    }
    store.commit((tx) => {
      this.update(tx, device, changes[verb])
      tx.log({ type: 'device.changed', actor, node: roster.thisNode.name, device: keyOf(device), change: verb })
    })
    this.announce()
  }

  /** Tells the peers that the load has changed. */
  announce(): void {
    this.parts.instances.touch()
    this.parts.heartbeats.announce('peers')
  }

  private find(name: string): Device {
    const node = this.parts.roster.thisNode.name
    const known = [...this.all(), ...this.removed()]
    const byId = known.filter(({ id }) => id === name)
    const device = known.find((one) => keyOf(one) === name) ?? (byId.length === 1 ? byId[0] : undefined)
    if (device) return device
    if (byId.length > 1) {
      const choices = byId.map((one) => `${node}/${keyOf(one)}`).join(' or ')
      throw new BerthError('invalid', `it has several devices ${quote(name)}. Write ${choices}`)
    }
    const ids = known.map(({ id }) => id)
    throw new BerthError('not-found', `it has no device ${quote(name)}.${didYouMean(name, ids)} See: berth devices`)
  }
}
