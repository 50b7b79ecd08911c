import { setTimeout as delay } from 'node:timers/promises'
import { usageOf } from './usage.mjs'

const starts = 3
const settleMs = 5000
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** Starts a real daemon on the folder that the simulated `peer-1` has left in the sandbox. */
export async function startUp(sandbox) {
  const node = await sandbox.prepare({ name: 'peer-1' })
  const runs = []
  while (runs.length < starts) {
    await node.start()
    // What it goes on to do once its API answers is start-up too.
    await delay(settleMs)
    runs.push(usageOf(node.pid))
    await node.kill('SIGTERM')
  }
  const of = (key) => median(runs.map((run) => run[key]))
  return {
    'a real daemon starts: CPU ms': of('cpuMs'),
    'a real daemon starts: RSS MB': of('rssMb'),
    'a real daemon starts: RSS MB without mapped files': of('anonymousMb'),
  }
}
