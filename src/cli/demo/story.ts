import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { DecisionView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import type { LocalNode } from './local-node.ts'
import type { Narrator } from './narrator.ts'
import type { Sandbox } from './sandbox.ts'

interface Stage {
  sandbox: Sandbox
  narrator: Narrator
  n1: LocalNode
  n2: LocalNode
  n3: LocalNode
}

/** Bounded, in case the demo itself is killed outright. */
const command = ['sleep', '600']

export async function runSteps(sandbox: Sandbox, narrator: Narrator): Promise<void> {
  const stage = await startMesh(sandbox, narrator)
  // A step would otherwise wait a long time for a worker that has died, or pass without it.
  const deaths = [stage.n2, stage.n3].map(async ({ name, exited }) => {
    await exited
    throw new BerthError('no-daemon', `the daemon ${name} has ended`)
  })
  for (const step of [placeService, loseAnswers, crashController, healLink, verifyLogs, alterEntry]) {
    await Promise.race([step(stage), ...deaths])
  }
}

async function startMesh(sandbox: Sandbox, narrator: Narrator): Promise<Stage> {
  narrator.step(
    'Start three daemons',
    'n1 founds a mesh and decides where work goes. n2 and n3 join with an invite, and run it.',
    'All their traffic passes through TCP proxies that this demo controls.',
  )
  const n1 = await sandbox.prepare({ name: 'n1', proxied: true })
  await n1.start()
  const { invite } = await n1.client.call('POST /v1/invites', { body: { role: 'worker', uses: 2 } })
  const worker = (name: string, disk: string): Promise<LocalNode> =>
    sandbox.prepare({ name, proxied: true, labels: { disk }, flags: ['--join', invite] })
  const [n2, n3] = [await worker('n2', 'ssd'), await worker('n3', 'hdd')]
  await Promise.all([n2.start(), n3.start()])
  await narrator.await('n1, n2 and n3 are online.', async () => {
    return (await n1.client.call('GET /v1/nodes')).filter(({ ready }) => ready).length === 3
  })
  return { sandbox, narrator, n1, n2, n3 }
}

async function placeService(stage: Stage): Promise<void> {
  const { narrator, n1 } = stage
  narrator.step('Place a service', 'n1 stores a decision to run "web" on n3, sends it, and gets a signed answer.')
  await n1.client.call('POST /v1/workloads', { body: [{ name: 'web', command, selector: 'disk=hdd' }] })
  // On a busy machine the answer may come after its deadline.
  await narrator.await(
    'web runs on n3.',
    async () => (await isOnly(n1, 'web', 'placed', 'adopted')) && copies(stage, 'web') === 'n3',
  )
  await narrator.show(n1, ['ps'])
}

async function loseAnswers(stage: Stage): Promise<void> {
  const { sandbox, narrator, n1, n2 } = stage
  narrator.step(
    'Lose the answer',
    'From now on the proxies swallow all that n2 sends to n1. n1 places "db" and "cache" on n2.',
  )
  sandbox.proxies.set(n2, n1, 'swallow')
  const body = ['db', 'cache'].map((name) => ({ name, command, selector: 'disk=ssd' }))
  await n1.client.call('POST /v1/workloads', { body })
  await narrator.await('n2 has started both.', () => copies(stage, 'db') === 'n2' && copies(stage, 'cache') === 'n2')
  await n1.client.call('PATCH /v1/nodes/:name/labels', { params: { name: 'n3' }, body: { disk: 'ssd' } })
  narrator.tell('n3 gets the label that they ask for, so n1 could now start them there.')
  await narrator.await('n1 has heard nothing, and calls both decisions unsettled.', () => areUnsettled(n1))
  await narrator.show(n1, ['decisions', '--unsettled'])
  checkOneCopyEach(stage)
}

async function crashController(stage: Stage): Promise<void> {
  const { narrator, n1, n3 } = stage
  narrator.step('Kill the controller', `n1 (pid ${n1.pid}) gets SIGKILL, and is started again.`)
  await n1.kill('SIGKILL')
  await n1.start()
  await narrator.await('n1 is back, and can place on n3 again.', async () =>
    (await n1.client.call('GET /v1/nodes')).some(({ name, ready }) => name === n3.name && ready),
  )
  narrator.check('It still holds both decisions as unsettled.', await areUnsettled(n1))
  narrator.tell('Meanwhile someone deletes cache. n2 cannot be told yet.')
  await narrator.show(n1, ['delete', 'cache'])
  checkOneCopyEach(stage)
}

async function healLink(stage: Stage): Promise<void> {
  const { sandbox, narrator, n1, n2 } = stage
  narrator.step('Heal the link', 'n1 asks n2 what became of each decision.')
  const [before] = n2.processes('db')
  sandbox.proxies.heal()
  await narrator.await('db is still wanted, so it is adopted.', () => isOnly(n1, 'db', 'adopted'))
  await narrator.await('cache is not, so it is unloaded.', () => isOnly(n1, 'cache', 'unloaded'))
  await narrator.show(n1, ['decisions'])
  const same = copies(stage, 'db') === 'n2' && n2.processes('db')[0]?.pid === before?.pid
  narrator.check(`db is the same process (pid ${before?.pid}), and cache's is gone.`, same && !copies(stage, 'cache'))
}

async function verifyLogs({ sandbox, narrator, n1 }: Stage): Promise<void> {
  narrator.step(
    'Verify the logs',
    'Each node wrote its part to a signed, hash-chained log. Anyone can check an export.',
  )
  await narrator.show(n1, ['audit', 'export', 'logs'], { cwd: sandbox.dir })
  const { mesh } = await n1.client.call('GET /v1/self')
  const verdict = await narrator.show(n1, ['audit', 'verify', 'logs', '--mesh', mesh], { cwd: sandbox.dir })
  narrator.check(
    'All three logs verify.',
    sandbox.nodes.every(({ name }) => new RegExp(`^${name} +[1-9]`, 'm').test(verdict)),
  )
}

async function alterEntry({ sandbox, narrator, n1 }: Stage): Promise<void> {
  const path = join(sandbox.dir, 'logs', 'n2', 'events.jsonl')
  const lines = readFileSync(path, 'utf8').split('\n')
  const index = lines.findIndex((line) => line.includes('"place.accepted"') && line.includes('"workload":"db"'))
  narrator.step(
    'Change one entry',
    `In the export, entry ${index} of n2 is made to say that db ran "true", not "sleep".`,
  )
  writeFileSync(path, lines.with(index, lines[index]?.replace('"sleep"', '"true"') ?? '').join('\n'))
  const verdict = await narrator.show(n1, ['audit', 'verify', 'logs'], { cwd: sandbox.dir, status: 1 })
  narrator.check('The change is caught, and the entry is named.', new RegExp(`n2.*entry ${index}\\b`).test(verdict))
}

/** The node of each process that runs the workload. The kernel is asked, not the daemons. */
function copies({ sandbox }: Stage, workload: string): string {
  return sandbox.nodes.flatMap((node) => node.processes(workload).map(() => node.name)).join(' ')
}

function checkOneCopyEach(stage: Stage): void {
  const one = copies(stage, 'db') === 'n2' && copies(stage, 'cache') === 'n2'
  stage.narrator.check('No second copy: this machine has one process for db and one for cache, both under n2.', one)
}

/** Whether the workload has had just one decision, which is in one of these states. */
async function isOnly(controller: LocalNode, workload: string, ...states: DecisionView['state'][]): Promise<boolean> {
  const decisions = await controller.client.call('GET /v1/decisions', { query: { workload } })
  return decisions.length === 1 && decisions.every(({ state }) => states.includes(state))
}

async function areUnsettled(controller: LocalNode): Promise<boolean> {
  return (await isOnly(controller, 'db', 'unsettled')) && isOnly(controller, 'cache', 'unsettled')
}
