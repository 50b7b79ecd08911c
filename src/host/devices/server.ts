import { actorName } from '../../audit/describe.ts'
import { authorActor } from '../../catalog/authors.ts'
import { actorOf } from '../../mesh/actor.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import type { DeviceView } from '../../model/device-views.ts'
import { type Device, keyOf } from '../../model/devices.ts'
import { limits, timing } from '../../model/limits.ts'
import { mayUse, requireTrusted } from '../../model/node.ts'
import { isHostItself, type Sender } from '../../model/principal.ts'
import { authorOf } from '../../model/workload.ts'
import { nextEvent } from '../../util/emitter.ts'
import type { Environment } from '../../util/environment.ts'
import { changeDevice, listDevices, listHookFailures } from '../../wire/devices.ts'
import type { Assignment } from '../assignment.ts'
import type { HookResults } from '../hooks/results.ts'
import { type Instance, owesHook } from '../instance.ts'
import type { Instances } from '../instances.ts'
import type { Devices } from './devices.ts'

export interface DeviceServerParts {
  env: Environment
  server: Server
  roster: Roster
  instances: Instances
  devices: Devices
  hookResults: HookResults
  assignment(id: string): Assignment | undefined
}

/** Few enough to fit in a page, each with a failed hook's output. */
const devicesPerPage = limits.page / 4

/** Answers users' requests about this host's devices and hooks. */
export function serveDevices(parts: DeviceServerParts): void {
  const { env, server, roster, instances, devices, hookResults } = parts
  const maySee = (from: Sender, workload: string): boolean =>
    isHostItself(roster.thisNode.id, from) || mayUse(from, workload)

  server.serve(listDevices, ({ from, body }) => {
    const [present, holders] = [devices.all(), devices.holders()]
    const all = [...present, ...devices.removed(holders)]
    const page = all.slice(body.from, body.from + devicesPerPage).map((device, at) => ({
      ...viewOf(parts, device, holders.get(keyOf(device))?.instance, (workload) => maySee(from, workload)),
      removed: body.from + at >= present.length || undefined,
    }))
    return { devices: page, more: body.from + devicesPerPage < all.length }
  })
  server.serve(changeDevice, ({ from, body }) => {
    if (!isHostItself(roster.thisNode.id, from)) requireTrusted(from, 'change a device')
    devices.change(body.device, body.do, actorOf(roster, from, body.user))
    return {}
  })
  server.serve(listHookFailures, async ({ from, body: { uid } }) => {
    // `run` asks as its job ends, and a clean-up that fails mostly does so at once.
    const isCleanedUp = (): boolean => !instances.of(uid).some((one) => one.phase === 'ended' && owesHook(one))
    if (!isCleanedUp())
      await nextEvent<[Instance]>(env.clock, instances.changed, isCleanedUp, 0.8 * timing.hostAnswerMs)
    return { failures: hookResults.failuresOf(uid).filter(({ workload }) => maySee(from, workload)) }
  })
}

function viewOf(
  parts: DeviceServerParts,
  device: Device,
  instance: Instance | undefined,
  maySee: (workload: string) => boolean,
): DeviceView {
  const { name: node, id: nodeId } = parts.roster.thisNode
  const { cordonedBy, halt, refusedAtMs } = parts.devices.stateOf(device)
  const hook = instance?.deviceHooks?.find((owed) => keyOf(owed) === keyOf(device))
  const remarks = [
    halt && `its ${halt.hook} failed`,
    !halt && refusedAtMs !== undefined && 'its last beforePlace failed, so others are granted first',
    hook && `${hook.name} is running`,
    cordonedBy && `cordoned by ${actorName(cordonedBy)}`,
  ]
  return {
    node,
    nodeId,
    kind: device.kind,
    id: device.id,
    labels: device.labels ?? {},
    state: parts.devices.statusOf(device, instance),
    cordoned: cordonedBy !== undefined,
    holder: instance && maySee(instance.workload) ? holderOf(parts, instance) : undefined,
    failure: halt && maySee(halt.workload) ? halt : undefined,
    message: remarks.filter(Boolean).join('; '),
  }
}

function holderOf(parts: DeviceServerParts, { id, workload, slot, slotLabel = slot }: Instance): DeviceView['holder'] {
  const assignment = parts.assignment(id)
  const author = assignment && authorActor(parts.roster, authorOf(assignment.workload, assignment.template))
  return { workload, slot: slotLabel, decision: id, user: author && actorName(author) }
}
