import { after } from './after.ts'
import { decisions } from './decisions.ts'
import { devices } from './devices.ts'
import { fleets } from './fleets.ts'
import { health } from './health.ts'
import { hosts } from './hosts.ts'
import { leases } from './leases.ts'
import { lines } from './lines.ts'
import { ownership } from './ownership.ts'
import { prunedLogs } from './pruned-logs.ts'
import { pruning } from './pruning.ts'
import { queue } from './queue.ts'
import { quotas } from './quotas.ts'
import { restarts } from './restarts.ts'
import { rollouts } from './rollouts.ts'
import { schedules } from './schedules.ts'
import { scheduling } from './scheduling.ts'
import { scopes } from './scopes.ts'
import { shutdowns } from './shutdowns.ts'
import { standIns } from './stand-ins.ts'
import { status } from './status.ts'
import { surveys } from './surveys.ts'
import { sweeps } from './sweeps.ts'
import { volumes } from './volumes.ts'

export const chapters = {
  decisions,
  hosts,
  devices,
  health,
  ownership,
  leases,
  scheduling,
  queue,
  schedules,
  surveys,
  standIns,
  sweeps,
  rollouts,
  fleets,
  after,
  status,
  lines,
  shutdowns,
  restarts,
  volumes,
  scopes,
  quotas,
  pruning,
  prunedLogs,
}
