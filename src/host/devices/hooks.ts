import { type Device, devicesIn, type Granted, keyOf } from '../../model/devices.ts'
import { deviceHookOf, type NodeFile } from '../../model/node-file.ts'
import { variableFor } from '../../model/template.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { HookResults } from '../hooks/results.ts'
import { type HookOutcome, runHook } from '../hooks/run.ts'
import type { DeviceHook, HookName, Instance } from '../instance.ts'
import type { Instances } from '../instances.ts'
import { type LaunchParts, variablesOf } from '../launch.ts'
import type { WaitParts } from '../wait-for-exit.ts'
import type { Devices } from './devices.ts'

// The hooks of an instance's devices. They run side by side, and each keeps only its own device from being granted.

export interface DeviceHooksParts extends LaunchParts, WaitParts {
  instances: Instances
  devices: Devices
  hookResults: HookResults
}

/** What an instance with these devices comes to owe. Nothing, if their kinds have no such hook. */
export function owedFor(
  nodeFile: NodeFile,
  granted: Granted,
  name: HookName,
): Pick<Instance, 'deviceHooks' | 'hadDeviceHooks'> {
  const owed = devicesIn(granted).filter(({ kind }) => deviceHookOf(nodeFile, kind, name))
  if (owed.length === 0) return { deviceHooks: undefined }
  return { deviceHooks: owed.map((device) => ({ ...device, name, attempt: 0 })), hadDeviceHooks: true }
}

/** By the device's place among the instance's, since its id need not be a file's name. */
function runIdOf({ id, devices }: Instance, device: Device, name: HookName): string {
  const index = devicesIn(devices).findIndex((one) => keyOf(one) === keyOf(device))
  return `${id}.${name === 'beforePlace' ? 'before' : 'after'}-${index}`
}

/** The ids of all the runs that its devices' hooks may have had. */
export function deviceRunsOf(instance: Instance): string[] {
  const devices = instance.hadDeviceHooks ? devicesIn(instance.devices) : []
  return devices.flatMap((one) => [runIdOf(instance, one, 'beforePlace'), runIdOf(instance, one, 'afterUnload')])
}

/** Runs those that the instance owes, or on `signal` stops them. One that fails may set its `deviceRefusal`. */
export async function runDeviceHooks(
  parts: DeviceHooksParts,
  id: string,
  name: HookName,
  signal?: AbortSignal,
): Promise<void> {
  const { store, instances } = parts
  const owed = (): DeviceHook[] => instances.get(id).deviceHooks?.filter((one) => one.name === name) ?? []
  const runToEnd = async (first: DeviceHook): Promise<void> => {
    for (let next: DeviceHook | undefined = first; next; next = owed().find((one) => keyOf(one) === keyOf(first))) {
      const [instance, owing] = [instances.get(id), next]
      const run = { id: runIdOf(instance, owing, name), attempt: owing.attempt }
      const hook = deviceHookOf(parts.nodeFile(), owing.kind, name)
      const outcome = await runHook(parts, run, hook, variablesFor(parts, instance, owing), signal)
      await store.commitEventually((tx) => finish(parts, tx, instances.get(id), owing, outcome))
    }
  }
  // If one throws, this is called again, which must not be while the others still run.
  const results = await Promise.allSettled(owed().map(runToEnd))
  for (const result of results) if (result.status === 'rejected') throw result.reason
}

function variablesFor(parts: DeviceHooksParts, instance: Instance, device: Device): Record<string, string> {
  const { labels = {} } = parts.devices.all().find((one) => keyOf(one) === keyOf(device)) ?? {}
  return {
    ...variablesOf(parts, { ...instance, devices: { ...instance.devices, [device.kind]: [device.id] } }),
    ...Object.fromEntries(Object.entries(labels).map(([key, value]) => [variableFor('DEVICE_LABEL', key), value])),
    BERTH_DEVICE: device.id,
  }
}

/** A halt is stored in the commit that ends the hook, so the device is never seen ready in between. */
function finish(
  { store, instances, devices, hookResults }: DeviceHooksParts,
  tx: Transaction,
  instance: Instance,
  owed: DeviceHook,
  outcome: HookOutcome,
): void {
  const others = instance.deviceHooks?.filter((one) => keyOf(one) !== keyOf(owed)) ?? []
  if (outcome.again) {
    instances.put(tx, { ...instance, deviceHooks: [...others, { ...owed, attempt: owed.attempt + 1 }] })
    return
  }
  const failure = hookResults.record(tx, instance, owed.name, outcome, owed)
  const refuses = owed.name === 'beforePlace' && failure !== undefined && failure.action !== 'warn'
  if (failure?.action === 'halt') devices.update(tx, owed, { halt: failure })
  if (owed.name === 'beforePlace') devices.update(tx, owed, { refusedAtMs: refuses ? store.age() : undefined })
  instances.put(tx, {
    ...instance,
    deviceHooks: others.length > 0 ? others : undefined,
    deviceRefusal:
      instance.deviceRefusal ??
      (refuses ? { reason: 'HookFailed', message: failure.message, device: keyOf(owed) } : undefined),
  })
}
