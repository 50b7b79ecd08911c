import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import { misread } from './log-invariants.ts'
import type { Machine } from './machine.ts'
import { specOf, type World } from './world.ts'

const faultsMs = 40_000

export const isLogPruningSeed = (seed: number): boolean => seed % 20 === 11

/**
 * One run: nodes write, pack and prune at random amid faults, while one is away and a witness joins late. Throws a
 * `Violation` unless, once the faults stop, all link, each witness follows each log, and nothing that is kept is lost.
 */
export async function pruneLogs(world: World): Promise<void> {
  const { dice, scheduler } = world
  const roles = ['peer', 'peer', 'worker', 'auditor'] as const
  const machines = roles.map((role, at) =>
    world.add(`n${at + 1}`, { role, nodeFile: dice.chance(0.5) ? { retain: { log: '30s' } } : {} }),
  )
  const [n1, , , auditor] = machines as [Machine, Machine, Machine, Machine]
  const isLate = dice.chance(0.4)
  for (const machine of machines)
    if (machine !== auditor || !isLate) await world.join(machine, machine === n1 ? undefined : n1)
  await world.linked()
  const atRandom = (times: number, act: (machine: Machine) => unknown): void => {
    for (let count = 0; count < times; count++) {
      scheduler.after(dice.between(0, faultsMs), undefined, async () => {
        const machine = dice.pick(machines)
        try {
          if (machine.node && (machine.life?.frozenUntilMs ?? 0) <= world.nowMs) await act(machine)
        } catch (error) {
          if (!(error instanceof BerthError)) world.fail(`${machine.name}: ${(error as Error).stack}`)
        }
      })
    }
  }
  const confirmed: string[] = []
  let applied = 0
  atRandom(8, async ({ berth }) => {
    const name = `web-${applied++}`
    await berth.changes.apply([specOf({ name })], {})
    confirmed.push(name)
  })
  atRandom(10, (machine) => append(machine, dice.pick([1, 10, 140])))
  atRandom(4, ({ berth }) => berth.mesh.packer.pack())
  atRandom(14, ({ berth }) =>
    berth.mesh.pruner.prune({ beforeMs: berth.env.clock.wall() - dice.pick([0, 3000]), unwitnessed: dice.chance(0.2) }),
  )
  const away = dice.pick(machines).name
  const cuts = machines.flatMap(({ name }): [string, string][] => [
    [name, away],
    [away, name],
  ])
  const faults = new Faults(world, 2)
  faults.start()
  await world.pass(dice.between(5000, 15_000))
  const heal = world.network.cut(cuts)
  await world.pass(faultsMs - 5000)
  heal()
  faults.stop()
  await world.pass(5000)
  for (const machine of machines) if (machine !== auditor || !isLate) machine.start()
  await world.linked()
  if (isLate) await world.join(auditor, n1)
  await world.until(() => confirmed.every((name) => world.processes(name).length > 0), 'what was confirmed runs')
  const witnesses = machines.filter(({ options }) => options.role !== 'worker')
  const follows = (witness: Machine, { identity, berth }: Machine) =>
    witness.berth.mesh.mirrors.held(identity.id)?.head.size === berth.mesh.store.log.size
  await world.until(
    () => witnesses.every((witness) => machines.every((of) => of === witness || follows(witness, of))),
    'every witness follows every log',
  )
  for (const why of machines.flatMap((machine) => misread(world, machine) ?? [])) world.fail(why)
  world.check()
}

export function append({ berth: { mesh } }: Machine, count: number): void {
  mesh.store.commit((tx) => {
    for (let at = 0; at < count; at++) tx.log({ type: 'node.reloaded', changed: [] })
  })
}
