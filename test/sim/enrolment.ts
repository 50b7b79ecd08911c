import type { NewInvite } from '../../src/mesh/joining/invites.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import type { World } from './world.ts'

const faultsMs = 40_000

export const isEnrolmentSeed = (seed: number): boolean => seed % 20 === 13

/** The names that the machine has flagged, with the reasons. */
export function flagsOn({ berth }: Machine): Record<string, string> {
  return Object.fromEntries(
    berth.nodeViews.all().flatMap(({ name, flagged }) => (flagged ? [[name, flagged.reason]] : [])),
  )
}

/**
 * One run: six workers try one shared invite at three peers amid faults, and it may be revoked meanwhile. Throws a
 * `Violation` unless, once the faults stop, every member flags the same nodes, and exactly those that it should.
 */
export async function enrol(world: World): Promise<void> {
  const { dice } = world
  const peers = ['p1', 'p2', 'p3'].map((name) => world.add(name, { role: 'peer' }))
  for (const peer of peers) await world.join(peer, peer === peers[0] ? undefined : peers[0])
  await world.linked()
  const terms: NewInvite = { role: 'worker', labels: { zone: 'a' }, uses: dice.int(1, 4), ttlMs: 3_600_000 }
  const { invite, id } = await world.finish(dice.pick(peers).berth.inviteRequests.create(terms))
  const workers = Array.from({ length: 6 }, (_, at) => world.add(`w${at + 1}`, { role: 'worker' }))
  // A split that lasts, with some of the workers on each side. The faults seldom make one at the right moment.
  const side = [dice.pick(peers), ...workers.filter(() => dice.chance(0.5))]
  const rest = world.machines.filter((machine) => !side.includes(machine))
  const heal = dice.chance(0.7)
    ? world.network.cut(
        side.flatMap((a) =>
          rest.flatMap((b): [string, string][] => [
            [a.name, b.name],
            [b.name, a.name],
          ]),
        ),
      )
    : undefined
  for (const worker of workers) {
    worker.invite = invite
    world.scheduler.after(dice.between(0, faultsMs / 2), undefined, () => worker.start())
  }
  if (dice.chance(0.5)) {
    world.scheduler.after(dice.between(0, faultsMs / 2), undefined, () => {
      dice
        .pick(peers)
        .node?.inviteRequests.revoke(id, {})
        .catch(() => undefined)
    })
  }
  const faults = new Faults(world, 2)
  faults.start()
  await world.pass(faultsMs)
  faults.stop()
  heal?.()
  // One that was admitted and lost its welcome gets it now, and the others are refused.
  for (const machine of world.machines) machine.start()
  await world.pass(5000)
  await world.linked()
  check(world, peers, id, terms.uses)
  world.check()
}

function check(world: World, peers: Machine[], id: string, uses: number): void {
  const { roster, inviteUses, directory } = peers[0].berth.mesh
  const flags = flagsOn(peers[0])
  for (const machine of world.machines.filter(({ node }) => node)) {
    const own = JSON.stringify(flagsOn(machine))
    if (own !== JSON.stringify(flags)) world.fail(`${machine.name} flags ${own}, and p1 ${JSON.stringify(flags)}`)
  }
  if (roster.out.length > 0) world.fail('a node was put out')
  const workers = roster.members.filter(({ role }) => role === 'worker')
  const stands = inviteUses.revocation(id)?.value.stands
  const inTime = workers.filter((worker) => stands?.includes(worker.id) ?? true)
  const working = workers.filter((worker) => !directory.settings(worker.id).cordoned)
  if (working.length !== Math.min(uses, inTime.length) || !working.every((worker) => inTime.includes(worker)))
    world.fail(`with ${uses} uses and ${inTime.length} nodes in time, [${working.map(({ name }) => name)}] take work`)
  if (workers.some((worker) => directory.labels(worker.id).zone !== 'a'))
    world.fail("a worker lacks its invite's label")
  for (const { name, identity } of peers) {
    let [known, isRevoked] = [new Set<unknown>(), false]
    for (const entry of world.invariants.logs.get(name) ?? []) {
      isRevoked ||= entry.type === 'invite.revoked'
      if (entry.type !== 'node.admitted' || entry.role !== 'worker') continue
      if (entry.actor?.id === identity.id && (isRevoked || known.size >= uses))
        world.fail(`${name} admitted ${entry.node}, although it knew the invite to be spent or revoked`)
      known.add(entry.node)
    }
  }
}
