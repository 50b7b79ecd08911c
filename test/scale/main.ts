// Runs one simulated part at one size, and prints its figures as JSON. scripts/bench-scale.mjs is the way in.
import { fleet } from './fleet.ts'
import { history } from './history.ts'
import { planning } from './planning.ts'
import { sharedQueue } from './queue.ts'
import { waitingForQuota } from './quotas.ts'
import { takeover } from './takeover.ts'
import { replicas, waiting, workloads } from './workloads.ts'

const [part, size, dir] = process.argv.slice(2)
const parts = {
  workloads,
  waiting,
  quota: waitingForQuota,
  queue: sharedQueue,
  replicas,
  history,
  fleet,
  planning,
  takeover,
}
console.log(JSON.stringify(await parts[part](Number(size), dir)))
