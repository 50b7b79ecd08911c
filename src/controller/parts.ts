import type { Mesh } from '../mesh/mesh.ts'
import type { Environment } from '../model/environment.ts'
import type { Workload } from '../model/workload.ts'
import type { Custody } from './custody.ts'
import type { Decisions } from './decisions.ts'
import type { Fleet } from './fleet.ts'
import type { Ownership } from './ownership.ts'
import type { Queue } from './queue.ts'
import type { Setbacks } from './setbacks.ts'

/** The state that the pieces of a controller share. */
export interface ControllerParts {
  env: Environment
  mesh: Mesh
  decisions: Decisions
  fleet: Fleet
  ownership: Ownership
  custody: Custody
  queue: Queue
  setbacks(workload: Workload): Setbacks
  /** Has the workload reconciled soon. */
  enqueue(uid: string): void
}
