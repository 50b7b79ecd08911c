// Measures failover and settling on real daemons in network namespaces. Needs root, iproute2 and nftables.
//   node scripts/ready.mjs && node scripts/failover.mjs [--rounds 5] [--lost-after 10] [--only failover|settling]
import { chmodSync, mkdirSync, readFileSync } from 'node:fs'
import { availableParallelism, loadavg } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'
import { build } from 'esbuild'
import { LocalNode } from '../dist/cli/demo/local-node.js'
import { poll } from '../dist/cli/demo/poll.js'
import { Sandbox } from '../dist/cli/demo/sandbox.js'

const text = (fallback) => ({ type: 'string', default: fallback })
const { values } = parseArgs({ options: { rounds: text('5'), 'lost-after': text('10'), only: text('') } })
const [rounds, lostAfterS] = [Number(values.rounds), Number(values['lost-after'])]
if (
  !Number.isInteger(rounds) ||
  rounds < 1 ||
  !(lostAfterS >= 2) ||
  !['', 'failover', 'settling'].includes(values.only)
) {
  console.error('--rounds takes a count, --lost-after 2 or more seconds, and --only "failover" or "settling"')
  process.exit(2)
}

// Node 20 cannot import TypeScript.
const entryPoints = [fileURLToPath(new URL('../test/support/namespaces.ts', import.meta.url))]
const [{ text: source }] = (await build({ entryPoints, format: 'esm', write: false })).outputFiles
const { Internet } = await import(`data:text/javascript,${encodeURIComponent(source)}`)

const internet = new Internet()
const sandbox = new Sandbox('failover', (lostAfterS + 60) * 1000, (launch, patience) => new LocalNode(launch, patience))
const machines = new Map()
const until = (what, condition) => poll(what, condition, sandbox.patience)
const apply = (node, body) => node.client.call('PUT /v1/workloads/:name', { params: { name: body.name }, body })
const others = (node) => sandbox.nodes.filter((other) => other !== node)
let serial = 0

async function add(name, role) {
  const machine = await internet.machine()
  const invited = await sandbox.nodes[0]?.client.call('POST /v1/invites', { body: { role } })
  const flags = invited ? ['--join', invited.invite] : []
  const node = await sandbox.prepare({ name, host: '0.0.0.0', prefix: machine.prefix, flags })
  machines.set(node, machine)
  await node.start()
  return node
}

/** Returns the time just before the cut, so that the cut's own cost counts against Berth. */
function cutOff(node) {
  const atMs = Date.now()
  internet.split(
    [machines.get(node)],
    others(node).map((other) => machines.get(other)),
  )
  return atMs
}

async function wholeAgain(owner, name) {
  internet.heal()
  for (const node of sandbox.nodes) {
    const direct = async () =>
      (await node.client.call('GET /v1/nodes')).every(({ link }) => ['self', 'direct'].includes(link))
    await until(`${node.name} to reach the others`, direct)
  }
  if (!name) return
  await owner.client.call('DELETE /v1/workloads/:name', { params: { name } })
  await until(`${name} to go`, async () => (await owner.client.call('GET /v1/workloads')).length === 0)
}

/** From the cut to the new copy's first command, by the clock that the copy itself reads. */
async function failover(owner, host, share) {
  const name = `fenced-${serial++}`
  const dir = join(sandbox.dir, name)
  mkdirSync(dir)
  chmodSync(dir, 0o777)
  const note = `echo "$BERTH_NODE $(date +%s%3N) $alone" >>'${dir}/starts'`
  const command = `exec 9>>'${dir}/lock'; flock -n 9 && alone=yes; ${note}; exec sleep 600`
  const starts = () =>
    readFileSync(join(dir, 'starts'), 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => line.split(' '))
  await apply(owner, { name, command, prefer: `name=${host.name}`, onLost: 'fence', lostAfter: `${lostAfterS}s` })
  await until('the first copy', () => starts()[0][0] === host.name)
  // The rounds cut at different points between two renewals.
  await delay(1000 + (share * lostAfterS * 1000) / 4)
  const cutAtMs = cutOff(host)
  const [, startedAtMs, alone] = await until('the new copy', () => starts().find(([node]) => node !== host.name))
  if (!alone) throw new Error(`${name} had two copies at once`)
  await wholeAgain(owner, name)
  return Number(startedAtMs) - cutAtMs
}

/** From healing until a decision that was sent into the split has an outcome. */
async function settling(owner, host, splitMs) {
  const name = `sent-${serial++}`
  const decisions = async () =>
    (await owner.client.call('GET /v1/decisions')).filter(({ workload }) => workload === name)
  const cutAtMs = cutOff(host)
  await apply(owner, { name, command: 'exec sleep 600', nodes: [host.name] })
  const { id } = await until('a decision', async () => (await decisions())[0])
  await delay(cutAtMs + splitMs - Date.now())
  const healedAtMs = Date.now()
  internet.heal()
  const settled = (decision) => decision.id === id && !['sent', 'unsettled', 'unloading'].includes(decision.state)
  await until('its outcome', async () => (await decisions()).some(settled))
  const tookMs = Date.now() - healedAtMs
  await wholeAgain(owner, name)
  return tookMs
}

async function report(what, targetS, measure) {
  const seconds = []
  for (let round = 0; round < rounds; round++) seconds.push((await measure((round + 0.5) / rounds)) / 1000)
  const worst = Math.max(...seconds)
  if (worst > targetS) process.exitCode = 1
  const all = seconds.map((one) => one.toFixed(2)).join(' ')
  console.log(`${what}: ${all} s; worst ${worst.toFixed(2)}, target ${targetS}${worst > targetS ? ', MISSED' : ''}`)
}

process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143))
try {
  const owner = await add('p1', 'peer')
  await add('p2', 'peer')
  await add('p3', 'peer')
  const worker = await add('w', 'worker')
  await wholeAgain()
  if (values.only !== 'settling') {
    await report('fence, host lost', lostAfterS + 2, (share) => failover(owner, worker, share))
    await report('fence, host and owner lost', lostAfterS + 7, (share) => failover(owner, owner, share))
  }
  if (values.only !== 'failover') {
    await report('settled after a split of 1 to 5 s', 1, (share) => settling(owner, worker, 1000 + 4000 * share))
    await report('settled after a split of 20 to 24 s', 1, (share) => settling(owner, worker, 20_000 + 4000 * share))
  }
  console.log(`Node ${process.version}, ${availableParallelism()} cores, load average ${loadavg()[1].toFixed(1)}`)
} finally {
  await sandbox.close()
  await internet.close()
}
