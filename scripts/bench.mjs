// Measures Berth, Nomad, the floor of Berth's design and a bare spawn, one after the other. docs/performance.md gives the method.
//   npm run bench -- [PART...] [--no-nomad] [--samples 100] [--instances 200] [--jobs 10000] [--rounds 5] [--idle 60] [--plot FILE]
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { availableParallelism, cpus, loadavg } from 'node:os'
import { parseArgs } from 'node:util'
import { Bare } from './bench/bare.mjs'
import { Berth } from './bench/berth.mjs'
import { ps } from './bench/command.mjs'
import { container, lacksPodman } from './bench/containers.mjs'
import { Floor } from './bench/floor.mjs'
import { lacksNamespaces } from './bench/hosts.mjs'
import { Nomad, nomadVersion } from './bench/nomad.mjs'
import { plotOf } from './bench/plot.mjs'
import { rowsOf, tableOf } from './bench/report.mjs'
import { failover, settle } from './bench/splits.mjs'
import { Bell, idle, many, one } from './bench/starts.mjs'
import { probed, steps } from './bench/steps.mjs'
import { sweep } from './bench/sweep.mjs'
import { transfers } from './bench/transfers.mjs'

/** @import { Figures } from './bench/report.mjs' */
/** @import { Options, System } from './bench/starts.mjs' */

const parts = { idle, one, many, ps, steps, container, sweep, transfers, settle, failover }
/** @type {(fallback: string) => { type: 'string', default: string }} */
const text = (fallback) => ({ type: 'string', default: fallback })
const counts = {
  samples: text('100'),
  instances: text('200'),
  jobs: text('10000'),
  rounds: text('5'),
  idle: text('60'),
}
const { values, positionals } = parseArgs({
  options: { ...counts, 'no-nomad': { type: 'boolean' }, plot: { type: 'string' } },
  allowPositionals: true,
})
const options = {
  samples: Number(values.samples),
  instances: Number(values.instances),
  jobs: Number(values.jobs),
  rounds: Number(values.rounds),
  idleS: Number(values.idle),
}
if (
  !Object.values(options).every((count) => Number.isInteger(count) && count > 0) ||
  options.instances < 4 ||
  options.jobs % 100 > 0
) {
  console.error(
    '--samples, --rounds and --idle take a count, --instances one of at least 4, and --jobs a multiple of 100',
  )
  process.exit(2)
}
if (!positionals.every((name) => Object.hasOwn(parts, name))) {
  console.error(`The parts are: ${Object.keys(parts).join(', ')}`)
  process.exit(2)
}

// Extra certificates would add the same to the start of every Node.js process, and flatter the ratios.
delete process.env.NODE_EXTRA_CA_CERTS
const namespaces = !lacksNamespaces
// Reaching Nomad takes an interface and a route, which must never be added to the machine's own network.
if (namespaces && process.env.BERTH_BENCH_PARENT !== String(process.ppid)) {
  const argv = ['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', process.execPath, ...process.argv.slice(1)]
  const env = { ...process.env, BERTH_BENCH_PARENT: `${process.pid}` }
  const child = spawn('unshare', ['--net', ...argv], { stdio: 'inherit', env })
  process.on('SIGINT', (signal) => child.kill(signal)).on('SIGTERM', (signal) => child.kill(signal))
  process.exit((await once(child, 'exit'))[0] ?? 1)
}
process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143))

/** @type {Record<string, Figures>} */
const figures = {}
/** @type {(system: string, more: Figures) => void} */
const note = (system, more) => {
  figures[system] = { ...figures[system], ...more }
}
const bell = new Bell()
process.on('exit', () => bell.close())

/** @param {string} part */
const isWanted = (part) => positionals.length === 0 || positionals.includes(part)

/**
 * @template {System} S
 * @param {S} system
 * @param {Record<string, (system: S, options: Options, bell: Bell) => Promise<Figures>>} available
 */
async function measure(system, available) {
  const wanted = Object.entries(available).filter(([name]) => isWanted(name))
  if (wanted.length === 0) return
  try {
    await system.start()
    for (const [name, part] of wanted) {
      console.error(`${system.name}: ${name}`)
      note(system.name, await part(system, options, bell))
    }
  } finally {
    await system.close()
  }
}

const [load] = loadavg()
const nomad = namespaces && !values['no-nomad'] && nomadVersion()
if (!namespaces) console.log('Without root, iproute2 and nftables: no Nomad and no splits, and Berth runs on loopback.')
else if (!nomad) console.log('Without Nomad. To compare with it, put `nomad` on PATH; conda-forge has it.')
await measure(new Bare(), { one, many })
await measure(new Floor(), { idle, one, many })
await measure(new Berth({ namespaces }), { idle, one, many, ps })
if (nomad) await measure(new Nomad(), { idle, one, many })
await measure(new Berth({ namespaces, roles: ['peer', 'peer'], env: probed }), { steps })
if (isWanted('container') && lacksPodman) console.log('Without root, podman and /bin/busybox: no containers.')
else if (isWanted('container'))
  for (const [name, own] of Object.entries(await container(options, bell))) note(name, own)
await measure(new Berth({ namespaces }), { sweep })
await measure(new Berth({ namespaces: false, roles: ['peer', 'worker'] }), { transfers })
if (namespaces)
  await measure(new Berth({ namespaces, roles: ['peer', 'peer', 'peer', 'worker'] }), { settle, failover })

const rows = rowsOf(figures, options)
console.log(tableOf(rows))
const versions = `Node.js ${process.versions.node}${nomad ? `, Nomad ${nomad}` : ''}`
console.log(`\n${versions}; ${availableParallelism()} cores of ${cpus()[0]?.model}; load average ${load} at the start`)
if (values.plot) writeFileSync(values.plot, plotOf(figures))
process.exit(rows.every(({ goals }) => goals.every(({ isMet }) => isMet)) ? 0 : 1)
