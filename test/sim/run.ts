import type { Role } from '../../src/model/node.ts'
import { enrol, isEnrolmentSeed } from './enrolment.ts'
import { Faults } from './faults.ts'
import { isLabSeed, runLab } from './lab.ts'
import { anyLineShape } from './line.ts'
import { expectNoFalseAlarm } from './liveness.ts'
import { isLogPruningSeed, pruneLogs } from './log-pruning-run.ts'
import type { Machine } from './machine.ts'
import { isPruningSeed, pruneJobs } from './pruning-run.ts'
import { isQueueSeed, runQueue } from './queue-run.ts'
import { isQuotaSeed, runUnderQuota } from './quota-runs.ts'
import { unrest } from './rest.ts'
import type { Stage } from './stage.ts'
import { isSweepSeed, runSweep } from './sweep-run.ts'
import { isTokenSeed, useToken } from './token-run.ts'
import { User } from './user.ts'
import { isVolumeSeed, moveVolumes } from './volume-run.ts'
import type { World } from './world.ts'

const faultsMs = 45_000
/** Once the faults stop, the mesh must come to rest within this, and then write nothing for `quietMs`. */
const restMs = 180_000
const quietMs = 6000
/** One seed in so many has no fault but a slow line. */
const slowLineEvery = 15

/** One run: five machines, a while of faults and changes, and then rest. Throws a `Violation`. */
export async function run(world: Stage): Promise<void> {
  if (world.seed % slowLineEvery === 0) return runOnSlowLine(world)
  if (isSweepSeed(world.seed)) return runSweep(world)
  if (isEnrolmentSeed(world.seed)) return enrol(world)
  if (isTokenSeed(world.seed)) return useToken(world)
  if (isLogPruningSeed(world.seed)) return pruneLogs(world)
  if (isPruningSeed(world.seed)) return pruneJobs(world)
  if (isLabSeed(world.seed)) return runLab(world)
  if (isQueueSeed(world.seed)) return runQueue(world)
  if (isQuotaSeed(world.seed)) return runUnderQuota(world, world.dice.chance(0.7))
  if (isVolumeSeed(world.seed)) return moveVolumes(world)
  const late = await build(world, 0.3)
  // In a storm nothing gets far, so most runs leave time for things to go wrong slowly.
  const pace = world.dice.weighted([
    [1, 0.5],
    [3, 1.2],
    [6, 2],
  ])
  const [faults, user] = [new Faults(world, pace), new User(world, pace)]
  faults.start()
  user.start()
  for (
    let elapsedMs = 0, lossAtMs = world.dice.chance(0.3) ? world.dice.between(5000, 30_000) : faultsMs;
    elapsedMs < faultsMs;
    elapsedMs += 1000
  ) {
    await world.pass(1000)
    if (late && world.dice.chance(0.15)) invite(world, late)
    if (elapsedMs >= lossAtMs) lose(world)
  }
  if (late?.node) world.reach('joined amid faults')
  user.stop()
  faults.stop()
  await comeToRest(world, user, late)
  for (const machine of world.machines) machine.countRefusals()
  world.reach('relayed link', world.network.traffic.relayedLinks)
}

/** One machine's line turns slow for good. The mesh must come to rest all the same, and call nobody lost. */
async function runOnSlowLine(world: World): Promise<void> {
  await build(world, 0)
  expectNoFalseAlarm(world)
  const user = new User(world, 1.2, true)
  user.start()
  await world.pass(world.dice.between(0, 10_000))
  world.slow(world.dice.pick(world.machines), anyLineShape(world.dice))
  await world.pass(faultsMs)
  user.stop()
  await comeToRest(world, user, undefined)
  world.reach('at rest on a slow line')
}

/** Returns the machine that is to join later, if there is one. */
async function build(world: World, lateChance: number): Promise<Machine | undefined> {
  const { dice } = world
  const roles: Role[] = ['peer', 'peer', 'peer', 'worker', dice.pick(['worker', 'worker', 'peer', 'client'] as const)]
  for (const [at, role] of roles.entries()) {
    const hook = (onFailure: string) => ({ command: ['exit', '0', dice.pick(['5', '700'])], onFailure })
    const hooks = at === 3 && dice.chance(0.5) ? { beforePlace: hook('refuse'), afterUnload: hook('halt') } : {}
    const nodeFile = { labels: { zone: at % 2 ? 'b' : 'a' }, devices: { gpu: [{ id: 'gpu0' }] }, hooks }
    const machine = world.add(`n${at + 1}`, { role, nodeFile })
    // A lease leaves a tenth for drift, which two clocks share.
    machine.rate = dice.between(0.96, 1.04)
    machine.runtime.hook = () => (world.nowMs < faultsMs && dice.chance(0.15) ? ['exit', '1', '50'] : undefined)
    if (at >= 2 && dice.chance(0.2)) world.network.hidden.add(machine.name)
  }
  const late = dice.chance(lateChance) ? world.machines[4] : undefined
  for (const [at, machine] of world.machines.entries()) {
    if (machine !== late)
      await world.join(machine, at === 0 ? undefined : world.machines[dice.int(0, Math.min(at - 1, 1))])
  }
  await world.linked()
  return late
}

function invite(world: World, machine: Machine): void {
  const inviter = world.dice.pick(world.machines.slice(0, 2)).node
  if (machine.up || machine.destroyed || !inviter || inviter.mesh.store.failure) return
  machine.invite = inviter.mesh.invites.create({ role: machine.options.role, uses: 1, ttlMs: 3_600_000 })
  machine.start()
}

/** One machine is lost for good, and some time later the operator says so on any peer. */
function lose(world: World): void {
  const { dice, machines } = world
  const lost = machines.find(({ destroyed }) => destroyed)
  const peers = machines.flatMap(({ node, options }) => (node && options.role === 'peer' ? [node] : []))
  if (lost) {
    const peer = dice.pick(peers)
    if (!peer?.mesh.roster.member(lost.identity.id) || !dice.chance(0.2)) return
    world.note(peer.mesh.roster.thisNode.name, `the user forgets ${lost.name}`)
    peer.maintenance.forget(lost.name, {}).catch(() => undefined)
    return
  }
  // The promise does not cover a node whose admission only the lost one knew.
  const allPeers = machines.filter(({ options }) => options.role === 'peer')
  const known =
    peers.length === allPeers.length && peers.every(({ mesh }) => mesh.roster.members.length === machines.length)
  if (known && machines.every(({ disk }) => !disk.full && disk.latencyMs === 1)) dice.pick(machines).destroy()
}

async function comeToRest(world: World, user: User, late: Machine | undefined): Promise<void> {
  const deadlineMs = world.nowMs + restMs
  const entries = () => [...world.invariants.logs.values()].reduce((sum, log) => sum + log.length, 0)
  for (;;) {
    await world.pass(1000)
    if (late) invite(world, late)
    for (const machine of world.machines) if (machine !== late) machine.start()
    const operator = world.machines.find(({ node, options }) => node && options.role === 'peer')
    let why =
      !operator || user.tidy(operator) ? (['the operator is still tidying up'] as [string]) : await unrest(world, user)
    if (!why) {
      const before = entries()
      await world.pass(quietMs)
      why = entries() > before ? ['the logs still grow'] : await unrest(world, user)
    }
    if (!why) return
    if (world.nowMs < deadlineMs) continue
    world.fail(`${restMs / 1000} s after the faults stopped, ${why[0]}`, why[1])
    world.check()
  }
}
