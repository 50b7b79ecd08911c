import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import { type GpuJob, gpuHost, gpuSpec, gpusPerHost, QueueChecks } from './queue-checks.ts'
import type { World } from './world.ts'

const faultsMs = 8000
const longestMs = 4000

export const isQueueSeed = (seed: number): boolean => seed % 20 === 9

/**
 * One run: three users send jobs of all sizes and priorities through three peers to two hosts of GPUs. Half of the runs
 * begin with faults, after which every job must end. At rest there may be no inversion, and no large job may starve.
 */
export async function runQueue(world: World): Promise<void> {
  const { dice } = world
  const peers = ['p1', 'p2', 'p3'].map((name) => world.add(name, { role: 'peer' }))
  for (const zone of ['a', 'b']) world.add(`g${zone}`, gpuHost(zone))
  for (const machine of world.machines) await world.join(machine, machine === peers[0] ? undefined : peers[0])
  await world.linked()
  const anyJob = (name: string, users: string[]): GpuJob => {
    const runMs = dice.int(1000, longestMs)
    return { name, user: dice.pick(users), runMs, timeoutMs: dice.chance(0.4) ? runMs + 200 : undefined }
  }
  const anySize = (): Partial<GpuJob> => ({
    gpus: dice.pick([1, 1, 2, gpusPerHost]),
    replicas: dice.pick([1, 1, 2]),
    priority: dice.pick([0, 0, 0, 5]),
    zone: dice.pick([undefined, undefined, 'a']),
  })
  if (dice.chance(0.5))
    await amidFaults(world, peers, (at) => ({ ...anyJob(`early-${at}`, ['dan', 'eve']), ...anySize() }))

  const checks = new QueueChecks(world)
  const small = (name: string, replicas = 1) => checks.apply(dice.pick(peers), { ...anyJob(name, ['cy']), replicas })
  for (let at = 0; at < gpusPerHost; at++) await small(`first-${at}`, 2)
  // Its user has used nothing, or as much as the stream's, which it is older than.
  await checks.apply(dice.pick(peers), { ...anyJob('large', ['cy', 'new']), gpus: gpusPerHost })
  await checks.expectNoStarvation('large', 2 * longestMs, (at) => small(`small-${at}`))
  for (let at = 0; at < 6; at++) {
    await checks.apply(dice.pick(peers), { ...anyJob(`job-${at}`, ['ann', 'bob', 'cy']), ...anySize() })
    await world.pass(dice.between(0, 300))
  }
  await world.until(() => checks.waitingSlots === 0, 'every job has started')
  checks.expectNoInversion()
  world.reach('a queue at rest')
}

async function amidFaults(world: World, peers: Machine[], jobAt: (at: number) => GpuJob): Promise<void> {
  const { dice } = world
  const faults = new Faults(world, 0.7)
  faults.start()
  for (let at = 0; at < 4; at++) {
    const job = jobAt(at)
    const applied = dice.pick(peers).node?.changes.apply([gpuSpec(job)], { user: job.user })
    applied?.catch((error) => error instanceof BerthError || world.fail(`a request threw: ${error.stack}`))
    await world.pass(dice.between(0, faultsMs / 2))
  }
  faults.stop()
  // A job's age is by the clock that it was applied under.
  for (const machine of world.machines) machine.wallOffsetMs = 0
  for (const machine of world.machines) machine.start()
  await world.until(() => world.machines.every(({ node }) => node), 'all are up')
  await world.linked()
  const isIdle = () => peers.every(({ berth }) => berth.controller?.active.keys().length === 0)
  for (const untilMs = world.nowMs + 180_000; !isIdle() || world.processes().length > 0; await world.pass(1000)) {
    if (world.nowMs > untilMs) world.fail('180 s after the faults stopped, some job has not ended')
  }
  await world.pass(2000)
}
