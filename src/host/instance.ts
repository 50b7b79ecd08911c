import type { Event } from '../audit/entry.ts'
import type { Device, Granted } from '../model/devices.ts'
import type { Exit } from '../model/exit.ts'
import type { Needs } from '../model/fit.ts'
import { type ImagePin, imagePinSchema } from '../model/image.ts'
import { type Combination, labelFor } from '../model/matrix.ts'
import type { NodeId } from '../model/node.ts'
import { lastExit, type Placement, type Refusal, type Report } from '../model/report.ts'
import type { StoredDecision } from '../protocol/admission.ts'
import type { About } from '../wire/frames.ts'
import type { ImageCheck } from './runtime.ts'

export type HookName = 'beforePlace' | 'afterUnload'

export interface DeviceHook extends Device {
  name: HookName
  attempt: number
}

/** What a host stores under a decision id. One that was refused, or unloaded before it came, is `ended` from the start. */
export interface Instance extends Placement {
  id: string
  uid: string
  workload: string
  slotLabel?: number | string
  matrix?: Combination
  /** Who sent it, which in the first epoch is its owner. */
  controller: NodeId
  /** The hash of the body of its `place`, if that came. */
  fingerprint?: string
  /** `launching`: the runtime may have been told to start `attempt`, during the boot `bootId`. */
  phase: 'preparing' | 'launching' | 'running' | 'backoff' | 'ended'
  attempt: number
  bootId: string
  /** Why it is to end for good. */
  stopping?: string
  unloadLogged?: boolean
  /** Whether any attempt ran, failed to start or may have run. */
  ran: boolean
  /** `Store.age` when the attempt started. */
  startedAtMs?: number
  /** Short runs in a row. */
  crashes: number
  seq: number
  healthy: boolean
  detail?: string
  /** That another program had one of its ports before this attempt, until it is seen to have let go. */
  heldPort?: string
  /** Why this attempt is being stopped for its health, as what follows "it". */
  restartCause?: string
  receiving?: boolean
  exit?: Exit
  refusal?: Refusal
  job: boolean
  /** The scope whose user runs it, if it is a process on a daemon that is root. */
  scope?: string
  keepForMs: number
  needs: Needs
  ports: Record<string, number>
  devices: Granted
  /** The files of those devices when they were granted, by key, for one that leaves the node file. */
  devicePaths?: Record<string, string[]>
  /** What the tag of its image stands for, once that is settled. */
  pin?: ImagePin
  /** `check` is the image's own, where that applies. */
  image?: { pinned: string; digest: string; check?: ImageCheck }
  /** The hook that is owed or running. The node is not ready meanwhile. */
  hook?: { name: HookName; attempt: number }
  /** Those of its devices that are owed or running. They begin once `hook` has ended. */
  deviceHooks?: DeviceHook[]
  hadDeviceHooks?: boolean
  /** From the first device whose `beforePlace` turned it down, while the others go on. */
  deviceRefusal?: Refusal
  /** Whether an owner has stored how it ended. */
  recorded: boolean
  collected?: boolean
  /** `Store.age` when it had nothing left to do. */
  closedAtMs?: number
}

export function newInstance(about: About, workload: string, controller: NodeId, bootId: string): Instance {
  const { decision: id, uid, slot, round, generation, template } = about
  return {
    id,
    uid,
    workload,
    controller,
    slot,
    round,
    try: about.try,
    generation,
    template,
    phase: 'ended',
    attempt: 0,
    bootId,
    ran: false,
    crashes: 0,
    seq: 1,
    healthy: false,
    recorded: true,
    job: false,
    keepForMs: 0,
    ports: {},
    devices: {},
    needs: { resources: {}, ports: [], exclusive: false, system: false },
  }
}

export function owesHook({ hook, deviceHooks }: Instance): boolean {
  return hook !== undefined || deviceHooks !== undefined
}

export function hasDevices({ devices }: Instance): boolean {
  return Object.values(devices).some((ids) => ids.length > 0)
}

export function storedOf({ uid, slot, fingerprint, phase, unloadLogged, recorded }: Instance): StoredDecision {
  return { uid, slot, fingerprint, ended: phase === 'ended', unloaded: unloadLogged ?? false, recorded }
}

export function stateOf({ phase, stopping, refusal, ran }: Instance): Report['state'] {
  if (phase === 'ended') return refusal ? 'refused' : ran ? 'ended' : 'never-started'
  if (stopping !== undefined) return 'stopping'
  if (phase === 'running' || phase === 'backoff') return phase
  return ran ? 'backoff' : 'in-flight'
}

/** One that release 0.1 started has an image and no pin. */
function pinOf({ image, pin }: Instance): ImagePin | undefined {
  if (!image) return undefined
  return (
    pin ??
    imagePinSchema.safeParse({ id: image.pinned, digests: image.digest === image.pinned ? [] : [image.digest] }).data
  )
}

export function reportOf(instance: Instance): Report {
  const { id: decision, seq, healthy, attempt: restarts, ports, detail, refusal } = instance
  const state = stateOf(instance)
  const exit = lastExit(state, instance.exit)
  const receiving = instance.phase === 'preparing' ? instance.receiving : undefined
  const devices = hasDevices(instance) && { devices: instance.devices }
  return {
    decision,
    seq,
    state,
    healthy,
    restarts,
    ports,
    ...devices,
    detail,
    receiving,
    exit,
    refusal,
    image: pinOf(instance),
  }
}

/** The fields with which every entry about the instance begins. */
export function subjectOf(instance: Instance): Omit<Event, 'type'> {
  const { workload, uid, id, slot } = instance
  return { workload, uid, decision: id, slot, ...labelFor(instance) }
}
