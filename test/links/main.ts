import { setMaxListeners } from 'node:events'
import { availableParallelism, constants, cpus, loadavg } from 'node:os'
import { join, resolve } from 'node:path'
import { parseArgs } from 'node:util'
import { messageOf } from '../../src/util/errors.ts'
import { Internet, lacksNamespaces } from '../support/namespaces.ts'
import { plainTcpRate } from '../support/plain-tcp.ts'
import { type Case, type Figure, isMet, type Line, lines } from './case.ts'
import { catchUp, spec } from './replication.ts'
import { restWith } from './rest.ts'
import { saturated } from './saturated.ts'
import { Testbed } from './testbed.ts'
import { cp, files, relay } from './transfers.ts'

const cases: Record<string, Case> = {
  'catch-up': catchUp,
  spec: spec('in'),
  'spec-out': spec('out'),
  cp,
  files,
  relay,
  'rest-3': restWith(3),
  'rest-5': restWith(5),
  saturated,
}

function refuse(why: string): never {
  console.error(
    `${why}\nUsage, as root: npm run bench:links -- [--case NAME]... [--kbit RATE] [--program FILE] [--keep DIR]\n` +
      `The cases are ${Object.keys(cases).join(', ')}, and the rates ${Object.keys(lines).join(' and ')}`,
  )
  process.exit(2)
}

function readFlags() {
  const [one, several] = [{ type: 'string' } as const, { type: 'string', multiple: true } as const]
  try {
    return parseArgs({ options: { case: several, kbit: several, program: one, keep: one } }).values
  } catch (error) {
    refuse(messageOf(error))
  }
}

function chosen<T>(all: Record<string, T>, names = Object.keys(all)): [string, T][] {
  const unknown = names.find((name) => !Object.hasOwn(all, name))
  if (unknown !== undefined) refuse(`There is no "${unknown}"`)
  return Object.entries(all).filter(([name]) => names.includes(name))
}

/** On a line of its own, with no daemon on it. */
async function measurePlainTcp({ shape, transferBytes }: Line): Promise<number> {
  const internet = new Internet()
  try {
    return await plainTcpRate(await internet.machine(undefined, shape), await internet.machine(), transferBytes)
  } finally {
    await internet.close()
  }
}

function rowOf(figure: Figure): string {
  const { what, value, unit = '', atMost, atLeast } = figure
  const shown = (number: number) => `${Number(number.toPrecision(3)).toLocaleString('en')} ${unit}`.trim()
  const target =
    atMost !== undefined ? `at most ${shown(atMost)}` : atLeast !== undefined && `at least ${shown(atLeast)}`
  const verdict = target ? `${target}: ${isMet(figure) ? 'met' : 'MISSED'}` : ''
  return `  ${what.padEnd(52)}${(Number.isFinite(value) ? shown(value) : 'never').padStart(12)}  ${verdict}`.trimEnd()
}

const flags = readFlags()
const plainRates = new Map<Line, Promise<number>>()
const runs = chosen(cases, flags.case).flatMap(([name, prepare]) =>
  chosen(lines, flags.kbit).map(([kbit, line]) => {
    const bed = new Testbed(flags.program && resolve(flags.program))
    return { title: `${name} at ${kbit} kbit/s`, folder: `${name}-${kbit}`, prepare, line, bed }
  }),
)
if (lacksNamespaces || process.getuid?.() !== 0) refuse('It needs root, iproute2, nftables and gcc')

// Extra certificates would slow the start of every process, and none uses TLS.
delete process.env.NODE_EXTRA_CA_CERTS
setMaxListeners(0)
process.setMaxListeners(0)
const closeAll = () => Promise.allSettled(runs.map(({ bed }) => bed.close()))
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.once(signal, () => closeAll().then(() => process.exit(128 + constants.signals[signal])))
}

const beganAtMs = performance.now()
try {
  // Setting up takes CPU and measuring does not, so no measurement begins before all are set up.
  const [waiting, measurements] = [[...runs], new Map<object, Awaited<ReturnType<Case>>>()]
  const setUp = async () => {
    for (let run = waiting.shift(); run; run = waiting.shift())
      measurements.set(run, await run.prepare(run.bed, run.line))
  }
  await Promise.all(Array.from({ length: 2 * availableParallelism() }, setUp))
  console.error(`Set up in ${Math.round((performance.now() - beganAtMs) / 1000)} s`)

  const results = runs.map(async (run) => {
    const { title, line, bed } = run
    const plainRate = () =>
      plainRates.get(line) ?? (plainRates.set(line, measurePlainTcp(line)).get(line) as Promise<number>)
    try {
      const figures = (await measurements.get(run)?.(plainRate)) ?? []
      console.log([title, ...figures.map(rowOf)].join('\n'))
      return figures.every(isMet)
    } catch (error) {
      console.log(`${title}\n  FAILED: ${messageOf(error)}`)
      return false
    } finally {
      if (flags.keep) bed.keepDiagnostics(join(flags.keep, run.folder))
      await bed.close()
    }
  })
  const missed = (await Promise.all(results)).filter((met) => !met).length
  const minutes = ((performance.now() - beganAtMs) / 60_000).toFixed(1)
  console.log(`\n${runs.length - missed} of ${runs.length} cases met their targets, in ${minutes} minutes`)
  console.log(
    `Node.js ${process.versions.node}; ${availableParallelism()} cores of ${cpus()[0]?.model}; load average ${loadavg()[1]}`,
  )
  process.exitCode = missed > 0 ? 1 : 0
} finally {
  await closeAll()
}
process.exit()
