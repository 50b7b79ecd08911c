import { randomInt } from 'node:crypto'
import { setMaxListeners } from 'node:events'
import { availableParallelism, constants, loadavg } from 'node:os'
import { parseArgs } from 'node:util'
import { messageOf } from '../../src/util/errors.ts'
import { lacksCompiler } from '../support/hardware.ts'
import { lacksNamespaces } from '../support/namespaces.ts'
import { lacksPodman } from '../support/podman-store.ts'
import { type Kind, kinds } from './plan.ts'
import { Run, Violation } from './run.ts'
import { Site } from './site.ts'
import type { Work } from './user.ts'

const mostMinutes = 120
/** Until then the processes are still warming up. */
const flatFromMinutes = 15

function refuse(why: string): never {
  console.error(`${why}\nUsage, as root: npm run chaos -- [--seed N] [--minutes M]`)
  process.exit(2)
}

function readFlags() {
  try {
    const { values } = parseArgs({ options: { seed: { type: 'string' }, minutes: { type: 'string', default: '1' } } })
    const [seed, minutes] = [values.seed ?? `${randomInt(1e6)}`, Number(values.minutes)]
    if (!/^\d{1,9}$/.test(seed)) refuse('--seed takes a whole number of up to nine digits')
    if (!(minutes >= 0.1 && minutes <= mostMinutes)) refuse(`--minutes takes a number from 0.1 to ${mostMinutes}`)
    return { seed: Number(seed), minutes }
  } catch (error) {
    refuse(messageOf(error))
  }
}

const sum = (numbers: Iterable<number>) => [...numbers].reduce((total, number) => total + number, 0)
const seconds = (ms = Number.NaN) => `${(ms / 1000).toFixed(1)} s`
const sortOf = ({ kind, onLost, isContainer }: Work) => `${kind}, ${onLost}${isContainer ? ', container' : ''}`

function report({ storms, user: { works, requests }, calmsMs, gauges, elder }: Run, entries?: number) {
  console.log(`${sum(storms.counts.values())} faults`)
  for (const kind of Object.keys(kinds)) console.log(`  ${kind.padEnd(24)}${storms.counts.get(kind as Kind) ?? 0}`)
  console.log(`${requests.confirmed} requests confirmed, and ${requests.failed} refused or unanswered`)
  for (const sort of new Set(works.map(sortOf).sort())) {
    const tallies = works.filter((work) => sortOf(work) === sort).map(({ tally }) => tally)
    const [starts, overlaps] = (['starts', 'overlaps'] as const).map((what) =>
      sum(tallies.map((one) => one[what]().length)),
    )
    console.log(`  ${sort.padEnd(30)}${tallies.length} submitted, ${starts} starts, ${overlaps} beside another copy`)
  }
  const calms = calmsMs.toSorted((a, b) => a - b)
  console.log(`At rest after each storm: median ${seconds(calms[calms.length >> 1])}, worst ${seconds(calms.at(-1))}`)
  if (entries !== undefined) console.log(`${entries} log entries exported and verified`)
  console.log(`Lowest readings in each sixth of the run on ${elder}, which was never restarted`)
  for (const { gauge, floors, flat } of gauges.judge().rows) {
    const cells = floors.map((floor) => floor.toFixed(gauge.endsWith('MiB') ? 1 : 0).padStart(7))
    const verdict = minutes < flatFromMinutes ? `judged from ${flatFromMinutes} minutes` : flat ? 'flat' : 'RISING'
    console.log(`  ${gauge.padEnd(22)}${cells.join('')}  ${verdict}`)
  }
  console.log(`Node ${process.version}, ${availableParallelism()} cores, load average ${loadavg()[2].toFixed(1)}`)
}

const { seed, minutes } = readFlags()
if (lacksNamespaces || lacksCompiler || lacksPodman || process.getuid?.() !== 0)
  refuse('It needs root, iproute2, nftables, curl, gcc, podman, runc and busybox-static')

const stopping = new AbortController()
const { signal } = stopping
setMaxListeners(0, signal)
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(name, () => {
    process.exitCode ??= 128 + constants.signals[name]
    stopping.abort()
  })
}
// A reader that has gone must not keep it from cleaning up.
process.stdout.on('error', () => {})

const site = new Site()
let run: Run | undefined
let entries: number | undefined
try {
  console.log(`Seed ${seed}, for ${minutes} min`)
  await site.open(64 + Math.ceil(4 * minutes), signal)
  run = new Run(site, seed, signal)
  const { storms, calmsMs, gauges } = run
  await run.play(minutes * 60_000, (waitedFor) => {
    const faults = sum(storms.counts.values())
    console.log(`Round ${calmsMs.length}: ${faults} faults so far, at rest in ${seconds(calmsMs.at(-1))}`)
    if (waitedFor) console.log(`  the last thing that it waited for: ${waitedFor}`)
  })
  entries = await run.finish()
  report(run, entries)
  const { problems } = gauges.judge()
  if (minutes >= flatFromMinutes && problems.length > 0) throw new Violation(problems)
  console.log('No violation')
} catch (error) {
  if (signal.aborted) console.log(['Interrupted', ...(run?.unmet.slice(0, 30) ?? [])].join('\n  waited for: '))
  else {
    process.exitCode = 1
    stopping.abort()
    if (run && entries === undefined) report(run)
    console.log(error instanceof Violation ? `VIOLATION\n${error.problems.slice(0, 30).join('\n')}` : error)
    if (run) console.log(`The faults, requests, logs and diagnostics are in ${await run.keepEvidence()}`)
    console.log(`For the same faults: npm run chaos -- --seed ${seed} --minutes ${minutes}`)
  }
} finally {
  await site.close()
}
process.exit()
