// Whether nodes with `retain` stop growing under steady work: npm run bench:store -- steady [JOBS]
import { execFileSync } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { LocalNode } from '#dist/cli/demo/local-node'
import { Sandbox } from '#dist/cli/demo/sandbox'
import { limits } from '#dist/model/limits'
import { usageOf } from '../scale/usage.mjs'
import { quantile } from './starts.mjs'

const jobs = Number(process.argv[3] ?? 2000)
if (!Number.isInteger(jobs / 100) || jobs < 1000)
  throw new Error('Usage: npm run bench:store -- steady [JOBS], a multiple of 100 from 1000')
const jobsPerSecond = 4
const targetGrowth = 1.3
const MiB = 2 ** 20

process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143))
const sandbox = new Sandbox('bench', 60_000, (launch, patience) => new LocalNode(launch, patience))

/** @type {(name: string, role: 'peer' | 'worker') => Promise<LocalNode>} */
async function add(name, role) {
  const invited = await sandbox.nodes[0]?.client.call('POST /v1/invites', { body: { role } })
  const config = { retain: { log: '30s', jobs: '30s' } }
  const node = await sandbox.prepare({ name, config, flags: invited ? ['--join', invited.invite] : [] })
  await node.start()
  return node
}

/** In MiB. @param {LocalNode} node */
function sizesOf({ dir, pid }) {
  // It fails for a file that vanishes meanwhile, and still gives the sum.
  const folder = Number.parseInt(String(execFileSync('sh', ['-c', 'du -sk "$0" 2>&- || true', dir])), 10) / 1024
  const rss = (usageOf(pid).rssMb * 1e6) / MiB
  return { folder, 'without the reserve': folder - limits.reserveBytes / MiB, RSS: rss }
}

try {
  const nodes = [await add('owner', 'peer'), await add('other', 'peer'), await add('worker', 'worker')]
  /** @type {{ done: number, sizes: Record<string, number>[] }[]} */
  const samples = []
  for (let done = 1; done <= jobs; done++) {
    const name = `job-${done}`
    const body = { name, kind: /** @type {const} */ ('job'), command: ['true'] }
    const applying = nodes[0]?.client.call('PUT /v1/workloads/:name', { params: { name }, body })
    await Promise.all([applying, sleep(1000 / jobsPerSecond)])
    if (done % 10 === 0) samples.push({ done, sizes: nodes.map(sizesOf) })
  }
  /** Sizes swing with each pruning, so a figure is the median over the last 60 jobs. @type {(upTo: number, at: number, part: string) => number} */
  const sizeAt = (upTo, at, part) =>
    quantile(
      samples.flatMap(({ done, sizes }) => (done <= upTo && done > upTo - 60 ? (sizes[at]?.[part] ?? []) : [])),
      0.5,
    )
  const rows = nodes.flatMap(({ name }, at) =>
    ['folder', 'without the reserve', 'RSS'].map((part) => {
      const [early, late] = [sizeAt(jobs / 10, at, part), sizeAt(jobs, at, part)]
      if (part !== 'without the reserve' && late > targetGrowth * early) process.exitCode = 1
      return { node: name, part, early: early.toFixed(1), late: late.toFixed(1), growth: (late / early).toFixed(2) }
    }),
  )
  console.log(
    `MiB after ${jobs / 10} jobs and after ${jobs}. The target for the folder and RSS is ${targetGrowth} times.`,
  )
  console.table(rows)
} finally {
  await sandbox.close()
}
