import { parseArgs } from 'node:util'
import { setFlagsFromString } from 'node:v8'
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads'
import { paths } from './paths.ts'
import { chapters } from './scenarios/index.ts'
import { type Batch, type Outcome, runBatch } from './seed-thread.ts'
import { Tally } from './tally.ts'

const usage = `Usage: npm run sim -- [--seed N] [--runs K] [--threads T] [--story] [--all-paths] [--keep-going] [--real]
       npm run sim -- --scenario TEXT`
const runsPerReport = 1000

/** Most of a run's objects then die young, and what V8 has compiled for one run is kept for the next. */
const v8Flags = [
  '--min-semi-space-size=64',
  '--max-semi-space-size=64',
  '--initial-old-space-size=400',
  '--heap-growing-percent=300',
  '--no-parallel-scavenge',
  '--no-flush-bytecode',
  '--retain-maps-for-n-gc=4',
]

function readOptions() {
  const flag = { type: 'boolean', default: false } as const
  const options = {
    seed: { type: 'string', default: '1' },
    runs: { type: 'string', default: '1' },
    threads: { type: 'string', default: '1' },
    scenario: { type: 'string' },
    // For scripts/sim.mjs, which then bundles no stand-ins.
    real: flag,
    story: flag,
    'all-paths': flag,
    'keep-going': flag,
  } as const
  try {
    const { values } = parseArgs({ options })
    if (!/^\d{1,9}$/.test(values.seed) || !/^[1-9]\d{0,8}$/.test(values.runs))
      throw new Error('--seed and --runs take whole numbers')
    if (!/^[1-9]\d{0,2}$/.test(values.threads)) throw new Error('--threads takes a number from 1 to 999')
    return { ...values, seed: Number(values.seed), runs: Number(values.runs), threads: Number(values.threads) }
  } catch (error) {
    console.error(`${(error as Error).message}\n${usage}`)
    process.exit(2)
  }
}

/** Plays the scenarios whose names hold the text, and exits. */
async function playScenarios(text: string): Promise<never> {
  const chosen = Object.values(chapters)
    .flatMap(Object.entries)
    .filter(([name]) => name.includes(text))
  let failed = 0
  for (const [name, scenario] of chosen) {
    await scenario().catch((error: Error) => {
      failed++
      console.log(`Failed: ${name}\n${error.message}`)
    })
  }
  console.log(`scenarios: ${chosen.length - failed} passed, ${failed} failed`)
  process.exit(chosen.length === 0 ? 2 : Math.sign(failed))
}

function runSeeds(options: ReturnType<typeof readOptions>): void {
  const { seed, runs, story } = options
  const tally = new Tally(seed)
  const finish = (): never => {
    for (const [path, count] of tally.reached) console.log(`${String(count).padStart(9)}  ${path}`)
    const missed = options['all-paths'] ? paths.filter((path) => tally.reached.get(path) === 0) : []
    if (missed.length > 0) console.log(`Never reached: ${missed.join(', ')}`)
    console.error(tally.speed())
    console.log(tally.summary())
    process.exit(tally.failed > 0 || missed.length > 0 || tally.runs < runs ? 1 : 0)
  }
  const show = (outcome: Outcome): void => {
    const replay = `npm run sim -- --seed ${outcome.seed} --story${options.real ? ' --real' : ''}`
    if (outcome.failure) console.log(`${outcome.failure}\nTo replay it, with Node.js ${process.version}: ${replay}\n`)
    if (outcome.story) console.log(outcome.story)
    if (outcome.failure && !options['keep-going']) process.exit(1)
    if (tally.runs === runs) finish()
    if (tally.runs % runsPerReport === 0) console.log(`${tally.summary()}; ${tally.speed()}`)
  }
  for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, finish)
  for (const flag of v8Flags) setFlagsFromString(flag)
  const next = new Int32Array(new SharedArrayBuffer(4)).fill(seed)
  // Most errors are routine refusals, whose stacks nobody reads. A replay has them.
  const batch: Batch = { next, last: seed + runs - 1, story, stacks: runs === 1 }
  for (let count = Math.min(options.threads, runs); count > 0; count--) {
    const thread = new Worker(new URL(import.meta.url), { workerData: batch })
    thread.on('message', (outcome: Outcome) => {
      for (const counted of tally.add(outcome)) show(counted)
    })
    thread.on('error', (error) => console.log(error.stack))
    thread.on('exit', (code) => {
      if (code === 0) return
      console.log(`A thread has ended with the code ${code}, in or after seed ${seed + tally.runs}`)
      finish()
    })
  }
}

if (isMainThread) {
  const options = readOptions()
  if (options.scenario === undefined) runSeeds(options)
  else await playScenarios(options.scenario)
} else await runBatch(workerData, (outcome) => parentPort?.postMessage(outcome))
