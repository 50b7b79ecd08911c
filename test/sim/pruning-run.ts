import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import { specOf, type World } from './world.ts'

const faultsMs = 30_000

export const isPruningSeed = (seed: number): boolean => seed % 20 === 19

/** The keys of the rows, other than those of logs, that hold any of these words. */
export function tracesOn({ disk }: Machine, words: string[]): string[] {
  return disk.rows().flatMap(([key, value]) => {
    if (/^(log|mirror|tree|block)/.test(key) || key.startsWith('position/')) return []
    const bytes = Buffer.from(value)
    return words.some((word) => key.includes(word) || bytes.includes(word)) ? [key] : []
  })
}

/**
 * One run: jobs are made, restarted, cancelled and deleted amid faults, on nodes that keep them for a few seconds or for
 * ever, while a peer joins. `Invariants` fails if one comes back. At rest a node that prunes must have nothing of any.
 */
export async function pruneJobs(world: World): Promise<void> {
  const { dice } = world
  const roles = ['peer', 'peer', 'worker', 'client', 'peer'] as const
  const machines = roles.map((role, at) => world.add(`n${at + 1}`, { role }))
  const [first, second, , , late] = machines
  // Far less than a node file allows, so that pruning meets the faults.
  const pruners = machines.filter((machine) => machine === first || dice.chance(0.6))
  for (const { nodeFile } of pruners) nodeFile.retain = { jobs: dice.pick(['2s', '2s', '6s']) }
  for (const machine of machines.slice(0, -1)) await world.join(machine, machine === first ? undefined : first)
  await world.linked()

  const uids = new Set<string>()
  world.onLogged = (_, { type, uid }) => {
    if (type === 'workload.applied') uids.add(uid)
    if (type === 'workload.pruned') world.reach('pruned a job')
  }
  const faults = new Faults(world, dice.pick([2, 4]))
  faults.start()
  for (const untilMs = world.nowMs + faultsMs; world.nowMs < untilMs; await world.pass(dice.between(200, 3000))) {
    act(world, dice.pick(machines.filter(({ options }) => options.role !== 'worker')))
    const inviter = dice.pick([first, second]).node
    if (!late.invite && inviter && !inviter.mesh.store.failure && dice.chance(0.1)) {
      late.invite = inviter.mesh.invites.create({ role: 'peer', uses: 1, ttlMs: 3_600_000 })
      late.start()
    }
  }
  faults.stop()
  await world.pass(3000)
  const members = machines.filter((machine) => machine !== late)
  for (const machine of members) machine.start()
  await world.until(() => members.every(({ node }) => node), 'all are up')
  // Its first invite may have been lost in a crash.
  for (; !late.node; await world.pass(2000)) {
    late.invite = first.berth.mesh.invites.create({ role: 'peer', uses: 1, ttlMs: 3_600_000 })
    late.start()
  }
  for (const deadlineMs = world.nowMs + 180_000; ; ) {
    await world.pass(3000)
    const left = pruners.flatMap((machine) => tracesOn(machine, [...uids]).map((key) => `${machine.name} has ${key}`))
    if (left.length === 0) return
    const holdUps = JSON.stringify(first.berth.jobPruner.report().holdUps)
    if (world.nowMs > deadlineMs) world.fail(`180 s after the faults stopped, ${left[0]}. It waits for ${holdUps}`)
    world.check()
  }
}

function act(world: World, { node, life }: Machine): void {
  const { dice, invariants } = world
  if (!node || life.frozenUntilMs > world.nowMs) return
  const name = `job-${dice.int(1, 8)}`
  const known = node.catalog.named(name)
  const apply = () => {
    const command = ['exit', dice.pick(['0', '0', '1']), dice.pick(['1', '800'])]
    return node.changes.apply([specOf({ name, kind: 'job', command })], {})
  }
  const restart = () => {
    invariants.restarts.set(known.uid, (invariants.restarts.get(known.uid) ?? 0) + 1)
    return node.changes.change(name, { do: 'restart' }, { ifUid: known.uid })
  }
  const cancel = () => node.changes.change(name, { do: 'cancel' }, {})
  const remove = () => node.changes.delete(name, { force: dice.chance(0.5) })
  const request: () => Promise<unknown> = known ? dice.pick([apply, restart, restart, cancel, remove]) : apply
  request().catch((error) => error instanceof BerthError || world.fail(`a request threw: ${error.stack}`))
}
