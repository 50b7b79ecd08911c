import type { BerthNode } from '../../src/daemon/node.ts'
import { timing } from '../../src/model/limits.ts'
import { slotsOfSpec } from '../../src/model/matrix.ts'
import { roundOf, slotLabel } from '../../src/model/workload.ts'
import { endOf, slotTotal } from '../../src/model/workload-state.ts'
import type { Change } from '../../src/requests/changes/changes.ts'
import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import { specOf, type World } from './world.ts'

const faultsMs = 35_000
const restMs = 180_000
const values = { code: ['0', '00', '1'], ms: ['1', '700', '4000'] }

export const isSweepSeed = (seed: number): boolean => seed % 20 === 3

/**
 * One run: amid faults, users on three peers edit a sweep's matrix, and restart and cancel it and its slots. Once that
 * stops it must finish, with the result of each combination that has succeeded.
 */
export async function runSweep(world: World): Promise<void> {
  const { dice } = world
  const peers = ['p1', 'p2', 'p3'].map((name) => world.add(name, { role: 'peer' }))
  world.add('w', { role: 'worker' })
  for (const machine of world.machines) await world.join(machine, machine === peers[0] ? undefined : peers[0])
  await world.linked()
  const terms = { parallel: dice.int(1, 3), retries: dice.int(0, 1), maxFailures: dice.pick([undefined, 0, 1]) }
  const job = { name: 'sweep', kind: 'job', command: ['exit', '$code', '$ms'], stopGrace: '3s', ...terms }
  const some = (all: string[]) => [...new Set(all.map(() => dice.pick(all)))]
  const edit = () => specOf({ ...job, matrix: { ms: some(values.ms), code: some(values.code) } })
  await world.finish(peers[0].berth.changes.apply([edit()], {}))
  await world.until(() => peers.every(({ berth }) => berth.catalog.named('sweep')), 'all peers have the sweep')

  const faults = new Faults(world, dice.pick([0.7, 2]))
  faults.start()
  for (const untilMs = world.nowMs + faultsMs; world.nowMs < untilMs; ) {
    await world.pass(dice.between(100, 3000))
    const { node, name } = dice.pick(peers)
    if (!node) continue
    const slots = [`code=${dice.pick(values.code)},ms=${dice.pick(values.ms)}`]
    const change = dice.weighted<Change | undefined>([
      [4, undefined],
      [3, { do: 'restart', failed: true }],
      [2, { do: 'restart', slots }],
      [2, { do: 'cancel', slots }],
      [0.4, { do: 'restart' }],
      [0.4, { do: 'cancel' }],
    ])
    world.note(name, `the user asks for ${JSON.stringify(change ?? 'another matrix')}`, 'sweep')
    const request = change ? changeCounted(world, node, change) : node.changes.apply([edit()], {})
    request.catch((error) => error instanceof BerthError || world.fail(`a request threw: ${error.stack}`))
  }
  faults.stop()

  for (const deadlineMs = world.nowMs + restMs; ; ) {
    for (const machine of world.machines) machine.start()
    await world.pass(3 * timing.callMs)
    const why = await unrest(world, peers)
    if (!why) return
    if (world.nowMs > deadlineMs) world.fail(`${restMs / 1000} s after the faults stopped, ${why}`, 'sweep')
    world.check()
  }
}

/** Tells the invariants which slots a restart lets run again, once it is signed: its answer may never come. */
export function changeCounted(world: World, { changes, catalog, mesh }: BerthNode, change: Change, name = 'sweep') {
  const stop = catalog.touched.on((_tx, uid) => {
    const job = catalog.get(uid)
    if (job?.name !== name || !job.template || job.signer !== mesh.id || job.version.change !== 'restart') return
    const newest = job.version.restarts + (job.version.slots?.restarts ?? 0)
    const slots = slotsOfSpec(job.template.spec).filter((slot) => roundOf(job, slot) === newest)
    const labels = slots.map((slot) => String(slotLabel(job, slot, String)))
    world.invariants.sweeps.restarted(job.hash, uid, job.version.slots?.picked ? labels : undefined)
  })
  return changes.change(name, change, {}).finally(stop)
}

async function unrest(world: World, peers: Machine[]): Promise<string | undefined> {
  if (world.machines.some(({ node }) => !node)) return 'a machine is down'
  if (new Set(peers.map(({ berth }) => berth.catalog.named('sweep')?.hash)).size > 1) return 'the peers disagree'
  const { queries, catalog } = peers[0].berth
  const view = await world.finish(queries.workload('sweep'))
  const end = endOf(view)
  if (!end) return `the sweep has not finished: ${view.status.conditions[0].message}`
  if (world.processes('sweep').length > 0) return 'the sweep is called finished, and a slot runs'
  if (peers.some(({ berth }) => berth.controller?.decisions.all().length)) return 'a decision is open'
  const instances = await world.finish(queries.instances('sweep'))
  const job = catalog.named('sweep')
  if (!job?.template) return 'the sweep is gone'
  const labels = slotsOfSpec(job.template.spec).map((slot) => String(slotLabel(job, slot, String)))
  if (slotTotal(view.status.slots) !== labels.length) return 'its counts do not add up'
  if (end.reason === 'TooManyFailures') world.reach('sweep ended early')
  const shown = instances.filter(({ reason, exitCode }) => reason === 'Exited' && exitCode === 0)
  if (shown.length !== view.status.slots.succeeded) return 'ps and the status count other successes'
  return world.invariants.sweeps.whyUntrue(view.uid, labels, shown)
}
