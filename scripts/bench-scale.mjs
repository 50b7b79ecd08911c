// Measures how cost grows with size. docs/performance.md says what is real in each part, and what is simulated.
//   npm run bench:scale -- [PART...] [--size N]... [--json FILE] [--profile FOLDER]
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { text } from 'node:stream/consumers'
import { parseArgs } from 'node:util'
import { LocalNode } from '#dist/cli/demo/local-node'
import { Sandbox } from '#dist/cli/demo/sandbox'
import { daemons } from './scale/daemons.mjs'
import { links } from './scale/links.mjs'
import { startUp } from './scale/start-up.mjs'
import { bundleSimulator, root, scratchFolder } from './sim-bundle.mjs'

/** @typedef {Record<string, number>} Figures */
/** @typedef {{ sizes: number[], of: string, real?: (sandbox: Sandbox, size: number) => Promise<Figures>, simulated?: boolean }} Part */

/** @type {Record<string, Part>} */
const parts = {
  workloads: { sizes: [1000, 10_000], of: 'workloads on one owner' },
  waiting: { sizes: [1000, 10_000], of: 'jobs that wait for room' },
  quota: { sizes: [1000, 10_000], of: 'jobs that wait for a quota' },
  queue: { sizes: [1000, 10_000], of: "slots in each of two peers' sweeps" },
  replicas: { sizes: [1000, 10_000], of: 'replicas of one service' },
  history: { sizes: [10_000, 100_000], of: 'finished jobs', real: startUp },
  planning: { sizes: [100, 1000], of: 'nodes, with ten instances each' },
  fleet: { sizes: [100, 1000], of: 'workers, with five peers' },
  takeover: { sizes: [100, 1000], of: 'workers, with ten services each' },
  restart: { sizes: [500, 5000], of: 'workers, with one instance each' },
  daemons: { sizes: [10, 50], of: 'real daemons', real: daemons, simulated: false },
  links: { sizes: [100, 1000], of: 'real links to one real peer', real: links, simulated: false },
}

const { values, positionals } = parseArgs({
  options: { size: { type: 'string', multiple: true }, json: { type: 'string' }, profile: { type: 'string' } },
  allowPositionals: true,
})
const sizes = values.size?.map(Number)
if (!positionals.every((name) => Object.hasOwn(parts, name)) || sizes?.some((size) => !(size > 0 && size % 10 === 0))) {
  console.error(`The parts are ${Object.keys(parts).join(', ')}, and --size takes a multiple of 10`)
  process.exit(2)
}

// The sandbox ends its daemons on exit.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1))

const bundle = await bundleSimulator(root, scratchFolder(), 'test/scale/main.ts')

/**
 * In a process of its own, so that no size inherits another's heap.
 * @param {string} name
 * @param {number} size
 * @param {string} dir
 * @returns {Promise<Figures>}
 */
async function simulate(name, size, dir) {
  const profile = values.profile
    ? ['--cpu-prof', `--cpu-prof-dir=${values.profile}`, `--cpu-prof-name=${name}-${size}.cpuprofile`]
    : []
  const argv = [
    '--max-old-space-size=8000',
    '--max-semi-space-size=64',
    '--expose-gc',
    ...profile,
    bundle,
    name,
    `${size}`,
    dir,
  ]
  const child = spawn(process.execPath, argv, { stdio: ['ignore', 'pipe', 'inherit'] })
  const kill = () => child.kill()
  process.once('exit', kill)
  const [output, [status]] = await Promise.all([text(child.stdout), once(child, 'exit')])
  process.off('exit', kill)
  if (status !== 0) throw new Error(`${name} failed at size ${size}`)
  return JSON.parse(output)
}

/**
 * @param {string} name
 * @param {Part} part
 * @param {number} size
 * @returns {Promise<Figures>}
 */
async function measure(name, { real, simulated = true }, size) {
  const sandbox = new Sandbox('scale', 120_000, (launch, patience) => new LocalNode(launch, patience))
  try {
    return { ...(simulated && (await simulate(name, size, sandbox.dir))), ...(await real?.(sandbox, size)) }
  } finally {
    await sandbox.close()
  }
}

/**
 * @param {string} title
 * @param {Record<number, Figures>} bySize
 */
function print(title, bySize) {
  const columns = Object.values(bySize)
  const shown = (value = Number.NaN) => value.toLocaleString('en', { maximumSignificantDigits: 3 })
  /** @param {string} label */
  const growth = (label) => {
    const [first = 0, last = 0] = [columns[0]?.[label], columns.at(-1)?.[label]]
    return columns.length > 1 && first > 0 ? `× ${(last / first).toFixed(1)}` : ''
  }
  const rows = [
    [title, ...Object.keys(bySize).map((size) => Number(size).toLocaleString('en')), ''],
    ...Object.keys(columns[0] ?? {}).map((label) => [
      `  ${label}`,
      ...columns.map((figures) => shown(figures[label])),
      growth(label),
    ]),
  ]
  const width = Math.max(...rows.map(([label = '']) => label.length))
  for (const [label = '', ...cells] of rows)
    console.log(label.padEnd(width) + cells.map((cell) => cell.padStart(11)).join(''))
}

/** @type {Record<string, Record<number, Figures>>} */
const results = {}
for (const [name, part] of Object.entries(parts)) {
  if (positionals.length > 0 && !positionals.includes(name)) continue
  results[name] = {}
  for (const size of sizes ?? part.sizes) results[name][size] = await measure(name, part, size)
  print(`${name}: ${part.of}`, results[name])
  if (values.json) writeFileSync(values.json, `${JSON.stringify({ node: process.version, results }, null, 2)}\n`)
}
