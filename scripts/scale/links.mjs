import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { poll } from '#dist/cli/demo/poll'
import { bundleSimulator, root, scratchFolder } from '../sim-bundle.mjs'
import { usageOf } from './usage.mjs'

/** @typedef {{ opened: number, dropped: number, withOneCopy: number }} Report */

const processes = 2
const lookEveryMs = 1000
const settleS = 15
const restS = 30
const patienceS = 300

/** The processes that hold the workers. Each ends when this one lets go of it. */
class Pool {
  /** @type {import('node:child_process').ChildProcess[]} */
  children = []

  /**
   * @param {string} bundle
   * @param {string[]} args
   */
  start(bundle, args) {
    const execArgv = ['--max-old-space-size=3500', '--max-semi-space-size=64']
    for (let share = 0; share < processes; share++)
      this.children.push(fork(bundle, ['workers', ...args, `${share}`, `${processes}`], { execArgv, detached: true }))
    return this.reports()
  }

  /** @param {'release' | 'report'} message */
  ask(message) {
    for (const child of this.children) child.send(message)
    return this.reports()
  }

  /** @returns {Promise<Report>} */
  async reports() {
    const sum = { opened: 0, dropped: 0, withOneCopy: 0 }
    for (const report of await Promise.all(this.children.map(nextReport)))
      for (const key of /** @type {(keyof Report)[]} */ (Object.keys(sum))) sum[key] += report[key]
    return sum
  }

  /** @param {'cpuMs' | 'rssMb'} key */
  usage(key) {
    return this.children.reduce((sum, { pid }) => sum + usageOf(pid)[key], 0)
  }
}

/**
 * @param {import('node:child_process').ChildProcess} child
 * @returns {Promise<Report>}
 */
function nextReport(child) {
  return new Promise((resolve, reject) => {
    const ended = () => reject(new Error('a process of workers has ended'))
    child.once('exit', ended).once('message', (/** @type {Report} */ report) => {
      child.off('exit', ended)
      resolve(report)
    })
  })
}

/**
 * One real daemon as the only peer, and `size` workers that share a few processes and have real links to it.
 * @param {import('#dist/cli/demo/sandbox').Sandbox} sandbox
 * @param {number} size
 */
export async function links(sandbox, size) {
  const bundle = await bundleSimulator(root, scratchFolder(), 'test/scale/links/main.ts')
  // A session of its own, as a service has. Linux shares the CPU among sessions first.
  const peer = await sandbox.prepare({ name: 'peer', prefix: ['setsid'] })
  await peer.start()
  await peer.kill('SIGTERM')
  const args = [peer.dir, `${await sandbox.port()}`, `${size}`]
  const [status] = await once(fork(bundle, ['admit', ...args]), 'exit')
  if (status !== 0) throw new Error('the workers were not admitted')
  const pool = new Pool()
  try {
    await pool.start(bundle, args)
    await pool.ask('release')
    return await measure(peer, pool, size)
  } finally {
    for (const child of pool.children) child.kill()
  }
}

/**
 * @param {import('#dist/cli/demo/local-node').LocalNode} peer
 * @param {Pool} pool
 * @param {number} size
 */
async function measure(peer, pool, size) {
  const call = peer.client.call.bind(peer.client)
  /** @type {Record<string, number>} */
  const figures = {}
  const lost = new Set()
  /** @param {string} state */
  const timesCalled = (state) => peer.diagnostics().split(` is ${state}"`).length - 1
  const offline = () => timesCalled('offline')
  const balance = () => timesCalled('online') - offline()

  /**
   * Does something, waits until the condition holds, and notes what that took.
   * @param {string} label
   * @param {() => unknown} act
   * @param {() => Promise<boolean>} holds
   */
  async function step(label, act, holds) {
    const before = { ...(await pool.ask('report')), atMs: performance.now(), workersMs: pool.usage('cpuMs') }
    const offlineBefore = offline()
    const peerMs = peer.pid ? usageOf(peer.pid).cpuMs : 0
    const elapsedS = () => (performance.now() - before.atMs) / 1000
    await act()
    for (; !(await holds().catch(() => false)); await delay(lookEveryMs)) {
      if (!peer.pid) throw new Error(`the peer has ended:\n${peer.diagnostics()}`)
      if (elapsedS() > patienceS) throw new Error(`waited in vain for: ${label}\n${JSON.stringify(figures, null, 1)}`)
    }
    figures[`${label}: s`] = elapsedS()
    figures[`${label}: CPU s, the peer`] = (usageOf(peer.pid).cpuMs - peerMs) / 1000
    figures[`${label}: CPU s, all workers`] = (pool.usage('cpuMs') - before.workersMs) / 1000
    await delay(settleS * 1000)
    const after = await pool.ask('report')
    figures[`${label}: links opened`] = after.opened - before.opened
    figures[`${label}: times a worker lost its link`] = after.dropped - before.dropped
    figures[`${label}: times the peer called one offline`] = offline() - offlineBefore
  }

  /** @param {string} label */
  async function rest(label) {
    const [before, { cpuMs }] = [offline(), usageOf(peer.pid)]
    await delay(restS * 1000)
    const usage = usageOf(peer.pid)
    figures[`${label}: CPU ms a second, the peer`] = (usage.cpuMs - cpuMs) / restS
    figures[`${label}: RSS MB, the peer`] = usage.rssMb
    figures[`${label}: descriptors, the peer`] = readdirSync(`/proc/${peer.pid}/fd`).length
    figures[`${label}: times the peer called one offline`] = offline() - before
  }

  let balanceAtStart = 0
  const start = () => {
    balanceAtStart = balance()
    peer.spawn()
  }
  // The diagnostics come first, since listing the nodes would add to the peer's work.
  const allReady = async () =>
    balance() - balanceAtStart >= size && (await call('GET /v1/nodes')).filter(({ ready }) => ready).length === size + 1
  const healthy = async () => {
    const [agent] = await call('GET /v1/workloads')
    for (const { reason, message } of agent?.status.conditions ?? []) if (reason === 'HostLost') lost.add(message)
    return agent?.status.slots.healthy === size + 1
  }
  /** @type {import('#dist/model/spec').SpecInput} */
  const body = { name: 'agent', kind: 'system', command: ['sleep', '3600'] }
  const apply = () => call('PUT /v1/workloads/:name', { params: { name: body.name }, body })

  await step('the peer starts, until all are online', start, allReady)
  await rest('at rest, with no work')
  await step('system roll-out', apply, healthy)
  await rest('at rest, with an instance on each')
  const { dropped } = await pool.ask('report')
  await peer.kill()
  const allDropped = async () => (await pool.ask('report')).dropped >= dropped + size
  await poll('the workers to lose their links', allDropped, { timeoutMs: patienceS * 1000 })
  await step('the peer restarts, until all are online', start, async () => (await allReady()) && healthy())
  const { withOneCopy } = await pool.ask('report')
  if (withOneCopy !== size) throw new Error(`${size - withOneCopy} workers do not run exactly one copy`)
  const errors = peer.diagnostics().match(/.*"level":"(error|fatal)".*/g)
  if (errors) throw new Error(`the peer logged errors:\n${errors.join('\n')}`)
  return { ...figures, 'reports of a slot as lost': lost.size, 'all workers: RSS MB': pool.usage('rssMb') }
}
