// Measures the log on a real daemon: npm run bench:audit -- [ENTRIES]
import { randomBytes } from 'node:crypto'
import { readdirSync, readFileSync, rmSync, statSync } from 'node:fs'
import { cpus, loadavg } from 'node:os'
import { join } from 'node:path'
import { checkProof } from '#dist/audit/index'
import { LocalNode } from '#dist/cli/demo/local-node'
import { Sandbox } from '#dist/cli/demo/sandbox'
import { LevelDisk } from '#dist/daemon/adapters/level-disk'
import { systemClock } from '#dist/daemon/adapters/system'
import { loadSeed } from '#dist/daemon/state-folder'
import { Store } from '#dist/store/store'
import { identityFromSeed } from '#dist/wire/keys'
import { MessageSigner, toBase64 } from '#dist/wire/signing'
import { quantile } from './bench/starts.mjs'
import { usageOf } from './scale/usage.mjs'

const entries = Number(process.argv[2] ?? 1_000_000)
if (!Number.isInteger(entries) || entries < 1) throw new Error('Usage: npm run bench:audit -- [ENTRIES]')
const proofs = 200

/**
 * What a controller logs of one job, and with `hosted` what its host does too.
 * @param {import('#dist/store/transaction').Transaction} tx
 * @param {MessageSigner} messageSigner
 * @param {number} number
 * @param {boolean} hosted
 */
function logJob(tx, messageSigner, number, hosted) {
  const ids = randomBytes(72).toString('hex')
  const [uid, decision, template, hash] = [ids.slice(0, 32), ids.slice(32, 56), ids.slice(56, 80), ids.slice(80)]
  const actor = { node: 'n1', id: messageSigner.id }
  const command = ['python3', 'train.py', '--shard', `${number}`]
  const workload = { workload: `job-${number}`, uid }
  const subject = { ...workload, decision, slot: '0' }
  const placement = { epoch: 1, try: 1, generation: 1, template }
  const target = { ...subject, actor, node: 'n1', nodeId: messageSigner.id, epoch: 1, try: 1 }
  tx.log({ type: 'workload.applied', ...workload, generation: 1, actor, hash, template, kind: 'job', command })
  const entry = tx.log({ type: 'decision.made', ...target, ...placement })
  if (hosted) {
    const about = { uid, decision, slot: '0', round: 0, ...placement, entry }
    const request = {
      method: 'place',
      to: messageSigner.id,
      ticket: { run: template, at: 0 },
      nonce: decision,
      body: hash,
    }
    const header = toBase64(messageSigner.sign('request', { ...request, about, log: entry }))
    tx.log({ type: 'place.accepted', ...subject, actor, header, generation: 1, version: hash, author: actor, command })
    tx.log({ type: 'instance.started', ...subject, restarts: 0, ports: {}, devices: {} })
    tx.log({ type: 'instance.exited', ...subject, reason: 'Exited', exitCode: 0, restarts: 0, final: true })
    tx.log({ type: 'instance.collected', ...subject })
  }
  tx.log({ type: 'decision.placed', ...target })
  tx.log({ type: 'decision.ended', ...target, outcome: 'Exited', exitCode: 0 })
}

/**
 * @param {LocalNode} node
 * @param {string} mesh
 * @param {boolean} hosted
 */
async function fill(node, mesh, hosted) {
  const disk = await LevelDisk.open(join(node.dir, 'store'))
  const store = new Store(disk, systemClock, console.error)
  const messageSigner = new MessageSigner(identityFromSeed(await loadSeed(node.dir, true)), mesh)
  for (let jobs = 0; store.log.size < entries; await store.synced()) {
    store.commit((tx) => {
      for (let at = 0; at < 250; at++) logJob(tx, messageSigner, jobs++, hosted)
    })
  }
  await disk.close()
}

/** @param {LocalNode} node */
const cpuMsOf = ({ pid }) => usageOf(pid).cpuMs

/**
 * The second start, since the first after a bulk load replays LevelDB's write-ahead log.
 * @param {LocalNode} node
 * @param {string} what
 */
async function startUp(node, what) {
  await node.start()
  await node.kill('SIGTERM')
  const from = performance.now()
  await node.start()
  console.log(`start-up, ${what}: ${cpuMsOf(node)} ms of CPU, ${Math.round(performance.now() - from)} ms of wall time`)
}

/** @param {LocalNode} node */
async function prove(node) {
  const cpuMs = cpuMsOf(node)
  const times = []
  for (let at = 0; at < proofs; at++) {
    const params = { index: Math.floor(Math.random() * entries) }
    const from = performance.now()
    const { proof } = await node.client.call('GET /v1/audit/proofs/:index', { params })
    times.push(performance.now() - from)
    checkProof(proof)
  }
  const [each, median] = [(cpuMsOf(node) - cpuMs) / proofs, quantile(times, 0.5)]
  console.log(`a proof over the API: ${each.toFixed(1)} ms of the daemon's CPU, ${median.toFixed(1)} ms of wall time`)
}

/**
 * Notes each thread's CPU seconds so far. They cannot be read once it has ended.
 * @param {number | undefined} pid
 * @param {Map<string, number>} threads
 */
function sampleThreads(pid, threads) {
  try {
    for (const id of readdirSync(`/proc/${pid}/task`).sort((a, b) => Number(a) - Number(b))) {
      threads.set(id, Number.parseInt(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8'), 10) / 1e9)
    }
  } catch {
    // It has just ended.
  }
}

/**
 * @param {LocalNode} node
 * @param {string} dir
 * @param {string} mesh
 * @param {string} what
 */
async function verify(node, dir, mesh, what) {
  const hook =
    "import{isMainThread as m}from'node:worker_threads';" +
    "if(m)process.on('exit',()=>console.error(JSON.stringify(process.resourceUsage())))"
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(hook)}` }
  const from = performance.now()
  const { child, done } = node.begin(['audit', 'verify', dir, '--mesh', mesh, '--json'], { env })
  /** @type {Map<string, number>} */
  const threads = new Map()
  const sampler = setInterval(() => sampleThreads(child.pid, threads), 50)
  const { status, stdout, stderr } = await done.finally(() => clearInterval(sampler))
  const wallSeconds = (performance.now() - from) / 1000
  if (status !== 0) throw new Error(`the export does not verify: ${stdout}${stderr}`)
  /** @type {[{ logs: [{ entries: number }], signatures: number }, NodeJS.ResourceUsage]} */
  const [{ logs, signatures }, usage] = [JSON.parse(stdout), JSON.parse(stderr)]
  const cpuSeconds = (usage.userCPUTime + usage.systemCPUTime) / 1e6
  const megabytes = Math.round(statSync(join(dir, node.name, 'events.jsonl')).size / 1e6)
  console.log(
    `verify, ${what}: ${logs[0].entries} entries (${megabytes} MB), ${signatures} signatures, ` +
      `${cpuSeconds.toFixed(1)} s of CPU (${Math.round(logs[0].entries / cpuSeconds)} a second), ` +
      `${wallSeconds.toFixed(1)} s of wall time, at most ${Math.round((usage.maxRSS * 1024) / 1e6)} MB`,
  )
  const busy = [...threads.values()].filter((seconds) => seconds >= 0.5).map((seconds) => `${seconds.toFixed(1)} s`)
  console.log(`  CPU of each thread that took 0.5 s or more, the main one first: ${busy.join(', ') || 'none'}`)
}

console.log(`${cpus().length} x ${cpus()[0]?.model}, Node ${process.version}, load ${loadavg()[0]?.toFixed(1)}`)
const sandbox = new Sandbox('bench', 120_000, (launch, patience) => new LocalNode(launch, patience))
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => sandbox.close().finally(() => process.exit(1)))
try {
  for (const hosted of [false, true]) {
    const node = await sandbox.prepare({ name: hosted ? 'hosting' : 'deciding' })
    await (hosted ? node.start() : startUp(node, 'a new log'))
    const { mesh } = await node.client.call('GET /v1/self')
    await node.kill('SIGTERM')
    await fill(node, mesh, hosted)
    await (hosted ? node.start() : startUp(node, `${entries} entries`).then(() => prove(node)))
    const dir = join(sandbox.dir, 'export')
    await node.ok('audit', 'export', dir)
    await node.kill('SIGTERM')
    await verify(node, dir, mesh, hosted ? 'with signed requests' : 'chain and tree')
    for (const path of [dir, join(node.dir, 'store')]) rmSync(path, { recursive: true })
  }
} finally {
  await sandbox.close()
}
