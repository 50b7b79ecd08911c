// Runs one simulated part at one size, and prints its figures as JSON. scripts/bench-scale.mjs is the way in.
import { fleet } from './fleet.ts'
import { history } from './history.ts'
import { planning } from './planning.ts'
import { measurePrices, prices } from './prices.ts'
import { sharedQueue } from './queue.ts'
import { waitingForQuota } from './quotas.ts'
import { restart } from './restart.ts'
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
  restart,
}
await measurePrices()
console.log(
  JSON.stringify({
    ...(await parts[part](Number(size), dir)),
    'price of a signature checked, CPU ms': prices.checks,
    'price of a handshake, CPU ms': prices.handshakes,
    'price of a frame, CPU ms': prices.frames,
    'the rig: peak RSS, MB': process.resourceUsage().maxRSS / 1000,
  }),
)
