import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import { specOf, type World } from './world.ts'

const faultsMs = 40_000
const restMs = 400_000
const boards = ['rpi4-a', 'rpi4-b', 'rpi3-a']

export const isLabSeed = (seed: number): boolean => seed % 20 === 17

/** A node file with these boards, each labelled with the model that its id starts with. */
export function labFile(ids: string[], hooks?: object, nodeHooks?: object): object {
  return {
    devices: { board: ids.map((id) => ({ id, labels: { model: id.split('-')[0] }, paths: [`/dev/${id}`] })) },
    hooks: { ...nodeHooks, ...(hooks && { devices: { board: hooks } }) },
  }
}

/** A job whose environment says what it asked for, so that the invariants can tell. */
export function boardJob(name: string, model?: string, count = 1, ms = 1000): Record<string, unknown> {
  return {
    name,
    kind: 'job',
    command: ['exit', '0', String(ms)],
    env: { BOARDS: String(count), ...(model && { MODEL: model }) },
    resources: { board: model ? { count, selector: `model=${model}` } : count },
  }
}

/**
 * One run: two peers send jobs to two hosts of boards amid faults and failing hooks, while an operator cordons boards,
 * ends halts, and takes boards out of the node files. Once that stops every job must end, and every board be free.
 */
export async function runLab(world: World): Promise<void> {
  const { dice } = world
  const hook = (onFailure: string) => ({ command: ['exit', '0', dice.pick(['5', '700', '2500'])], onFailure })
  const hooks = { beforePlace: hook(dice.pick(['refuse', 'halt', 'warn'])), afterUnload: hook('halt') }
  const nodeHooks = dice.chance(0.3) ? { beforePlace: hook('refuse'), afterUnload: hook('warn') } : {}
  const peers = ['p1', 'p2'].map((name) => world.add(name, { role: 'peer' }))
  const labs = ['l1', 'l2'].map((name) =>
    world.add(name, { role: 'worker', nodeFile: labFile(boards, hooks, nodeHooks) }),
  )
  for (const machine of world.machines) await world.join(machine, machine === peers[0] ? undefined : peers[0])
  await world.linked()
  for (const { runtime } of labs) runtime.hook = () => (dice.chance(0.15) ? ['exit', '1', '50'] : undefined)

  const faults = new Faults(world, dice.pick([0.7, 2]))
  faults.start()
  for (let count = 0, untilMs = world.nowMs + faultsMs; world.nowMs < untilMs; count++) {
    const [peer, lab] = [dice.pick(peers).node, dice.pick(labs)]
    const job = boardJob(`job-${count}`, dice.pick([undefined, 'rpi4', 'rpi4']), dice.int(1, 2), dice.pick([1, 1500]))
    const verb = dice.pick(['cordon', 'uncordon', 'uncordon', 'ready', 'ready', 'ready'] as const)
    if (dice.chance(0.35)) attempt(world, peer?.changes.apply([specOf(job)], {}))
    if (dice.chance(0.6)) attempt(world, peer?.devices.change(lab.name, dice.pick(boards), verb, {}))
    if (dice.chance(0.1) && !lab.disk.full)
      lab.reload(
        labFile(
          boards.filter(() => dice.chance(0.8)),
          hooks,
          nodeHooks,
        ),
      )
    await world.pass(dice.between(100, 1200))
  }
  faults.stop()
  for (const machine of world.machines) machine.start()
  for (const { runtime } of labs) runtime.hook = undefined
  await world.until(() => world.machines.every(({ node }) => node), 'all are up')
  for (const lab of labs) lab.reload(labFile(boards, hooks, nodeHooks))

  for (const deadlineMs = world.nowMs + restMs; ; ) {
    await world.pass(3000)
    const why = await unrest(world, peers[0], labs)
    if (!why) return
    if (world.nowMs > deadlineMs) world.fail(`${restMs / 1000} s after the faults stopped, ${why}`)
    world.check()
  }
}

function attempt(world: World, request: Promise<unknown> | undefined): void {
  request?.catch((error) => error instanceof BerthError || world.fail(`a request threw: ${error.stack}`))
}

async function unrest(world: World, { berth }: Machine, labs: Machine[]): Promise<string | undefined> {
  const devices = await world.finish(berth.devices.list())
  for (const { node, id = '', state, cordoned } of devices) {
    if (state === 'halted') attempt(world, berth.devices.change(node, id, 'ready', {}))
    if (cordoned) attempt(world, berth.devices.change(node, id, 'uncordon', {}))
  }
  const busy = devices.find(({ state }) => state !== 'free')
  if (busy) return `${busy.node}/${busy.id} is ${busy.state}`
  const dirty = labs.find(({ name }) => world.invariants.devices.get(name)?.dirty.size)
  if (dirty) return `${dirty.name} has not run a board's afterUnload`
  for (const { name } of await world.finish(berth.catalog.all())) {
    const { conditions } = (await world.finish(berth.queries.workload(name))).status
    const hasEnded = conditions.some(({ type, status }) => ['Complete', 'Failed'].includes(type) && status === 'True')
    if (!hasEnded) return `${name} has not ended: ${conditions[0].message}`
  }
  return undefined
}
