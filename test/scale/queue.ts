import type { Part } from './figures.ts'
import { Rig } from './rig.ts'

/** Two users' sweeps, on two peers, that take turns on the same hosts. */
export const sharedQueue: Part = async (size, dir) => {
  const rig = new Rig(dir)
  const owners = await rig.add('peer', 2)
  await rig.add('worker', 2)
  const sweep = { kind: 'job', command: ['exit', '0', '2000'], replicas: size, resources: { cpu: 1 } }
  const uids: string[] = []
  for (const owner of owners) uids.push(...(await rig.apply(owner, [{ ...sweep, name: `sweep-${owner.name}` }])))
  const done = (): number[] =>
    owners.map((owner, at) => owner.node.controller.statuses.get(uids[at])?.slots.succeeded ?? 0)
  const slots = 300
  const working = await rig.measure(() => rig.until('some slots have ended', () => done()[0] + done()[1] >= slots))
  const [first, second] = done()
  await rig.close()
  return {
    "the first sweep's share of the slots": first / (first + second),
    'virtual ms a slot': working.virtualMs / slots,
    'CPU ms a slot': working.of().cpuMs / slots,
    'reconciles a slot': working.of().planned / slots,
    'bytes sent a slot': working.of().bytes / 2 / slots,
  }
}
