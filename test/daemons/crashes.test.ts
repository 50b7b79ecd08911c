import { afterEach, beforeAll, describe, expect, test } from 'vitest'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import type { Tally } from '../support/tally.ts'

// The controller is also the second candidate, so a wrong guess of its own would show as a second copy.
const cluster = sharedCluster({ proxied: true })
let controller: TestNode
let plain: TestNode
let hooked: TestNode

beforeAll(async () => {
  controller = await cluster.add('controller')
  const hooks = { beforePlace: { command: `. ${cluster.dir}/hook` } }
  ;[plain, hooked] = await Promise.all([
    cluster.add('plain', { role: 'worker' }),
    cluster.add('hooked', { role: 'worker', config: { hooks } }),
  ])
  // It keeps a supervisor there to be frozen.
  await controller.apply({ name: 'anchor', command: 'sleep 600', nodes: ['plain'] })
  await cluster.until(() => cluster.copies('anchor').length === 1)
})

afterEach(async () => {
  cluster.heal()
  await plain.signalSupervisor('SIGCONT')
  for (const node of cluster.nodes) if (!node.pid) await node.start()
  await cluster.linked(controller, plain, hooked)
})

interface Work {
  name: string
  kind: 'job' | 'service'
  tally: Tally
}

interface Step {
  when: string
  /** A host that runs a hook takes one placement at a time, so it is given only the job. */
  hooked?: boolean
  /** Stops the placement at the step. */
  block?(host: TestNode): unknown
  reached(host: TestNode, work: Work): unknown
  /** Runs while the victim is dead. */
  meanwhile?(host: TestNode, works: Work[]): unknown
  /** Runs once the victim is back. */
  unblock?(host: TestNode): unknown
}

const logged = async (node: TestNode, { name }: Work, type: string) =>
  (await node.log(name)).some((entry) => entry.type === type)
let hook: Tally

const steps: Step[] = [
  {
    when: 'the place is on its way',
    block: (host) => cluster.traffic(controller, host, 'hold'),
    reached: (_host, work) => logged(controller, work, 'decision.made'),
    meanwhile: () => cluster.heal(),
  },
  {
    when: 'the place has been lost',
    block: (host) => cluster.traffic(controller, host, 'swallow'),
    reached: (_host, work) => logged(controller, work, 'decision.made'),
    meanwhile: () => cluster.heal(),
  },
  {
    when: 'the host runs its hook',
    hooked: true,
    block() {
      hook = cluster.tally()
      cluster.file('hook', hook.gated())
    },
    reached: () => hook.starts().length > 0,
    unblock: () => hook.open(),
  },
  {
    when: 'the supervisor has been asked to start it',
    block: (host) => host.signalSupervisor('SIGSTOP'),
    reached: (host, work) => logged(host, work, 'place.accepted'),
    unblock: (host) => host.signalSupervisor('SIGCONT'),
  },
  {
    when: 'it has started and the answer is on its way',
    block: (host) => cluster.traffic(host, controller, 'swallow'),
    reached: (_host, { tally }) => tally.starts().length > 0,
    meanwhile: () => cluster.heal(),
  },
  {
    when: 'it is placed, and the job ends in the meantime',
    reached: async (_host, work) => work.tally.starts().length > 0 && logged(controller, work, 'decision.placed'),
    async meanwhile(host, [job]) {
      job?.tally.open()
      await cluster.until(() => host.processes(job?.name).length === 0)
    },
  },
]

let count = 0

describe.each(['controller', 'host'])('a killed %s', (role) => {
  test.each(steps)('leaves one copy, and a job started once, when $when', async (step) => {
    const host = step.hooked ? hooked : plain
    const victim = role === 'host' ? host : controller
    const kinds = step.hooked ? (['job'] as const) : (['job', 'service'] as const)
    const works = kinds.map((kind) => ({ name: `${kind}-${count++}`, kind, tally: cluster.tally() }))
    await controller.cordon(controller)
    await step.block?.(host)
    for (const { name, kind, tally } of works) {
      await controller.apply({ name, kind, command: tally.gated(7), selector: `name in (controller, ${host.name})` })
    }
    for (const work of works) await cluster.until(() => step.reached(host, work), step.when)
    await controller.uncordon(controller)

    await victim.kill()
    await step.meanwhile?.(host, works)
    await victim.start()
    await cluster.linked(controller, host)
    await step.unblock?.(host)

    works[0]?.tally.open()
    for (const work of works) await expectOneRun(work)
    if (step.hooked) expect(hook.starts()).toHaveLength(1)
  })

  test('finishes an unload that was under way, and fills the slot only afterwards', async () => {
    const [tally, stopping] = [cluster.tally(), cluster.tally()]
    const linger = cluster.file(`linger-${role}`, stopping.gated())
    const name = `leaving-${role}`
    const spec = { name, command: tally.command('exec sleep 600'), stopGrace: '5m' }
    const lingering = `trap '. ${linger}' TERM; ${tally.command('exec 8>&9; while :; do sleep 0.05; done')}`
    await controller.uncordon(controller)
    await controller.apply({ ...spec, command: lingering, selector: 'name=plain' })
    await cluster.until(() => tally.starts().length > 0)
    await controller.apply({ ...spec, selector: 'name=controller' })
    await cluster.until(() => stopping.starts().length > 0)

    await (role === 'host' ? plain : controller).restart()
    await cluster.linked(controller, plain)
    expect(await controller.instances(name)).toMatchObject([{ node: 'plain', state: 'stopping' }])
    stopping.open()
    await cluster.eventually(() => expect(tally.nodes()).toEqual(['plain', 'controller']))
    expect([tally.overlaps(), cluster.copies(name)]).toEqual([[], ['controller']])
  })
})

test('a controller killed once it has confirmed a workload places it after its restart', async () => {
  const work = { name: 'undecided', kind: 'service', tally: cluster.tally() } as const
  await controller.apply({ name: work.name, command: work.tally.command(), nodes: ['plain'] })
  await controller.restart()
  await expectOneRun(work)
})

/** The controller knows exactly what ran, and can end it. */
async function expectOneRun({ name, kind, tally }: Work) {
  const outcome = kind === 'job' ? { state: 'exited', exitCode: 7 } : { state: 'running', restarts: 0 }
  await cluster.eventually(async () => {
    const [{ node, decision } = { node: 'none yet', decision: '' }] = tally.starts()
    expect(await controller.instances(name)).toMatchObject([{ ...outcome, node, decision }])
  })
  expect(cluster.copies(name)).toEqual(kind === 'job' ? [] : tally.nodes())

  await controller.delete(name)
  await cluster.until(async () => !(await controller.workload(name)))
  expect([tally.starts().length, cluster.copies(name)]).toEqual([1, []])
  const states = (await controller.decisions(name)).map(({ state }) => state)
  expect(states.filter((state) => state !== 'unloaded')).toEqual(kind === 'job' ? ['ended'] : [])
}
