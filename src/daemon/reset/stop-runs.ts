import { existsSync } from 'node:fs'
import { setTimeout as delay } from 'node:timers/promises'
import { SupervisedRuntime, type SupervisedRuntimeOptions } from '../../supervisor/client.ts'
import { supervisorsIn } from '../../supervisor/find-supervisors.ts'
import { unremovedFlag } from '../../supervisor/layout.ts'
import { signalProcess } from '../../supervisor/processes.ts'
import { RunStore } from '../../supervisor/run-store.ts'
import { BerthError } from '../../util/errors.ts'

const pollMs = 50

/** Resolves once the folder has no supervisor, run or container. It needs no store, and trusts none. */
export async function stopRuns(options: SupervisedRuntimeOptions): Promise<void> {
  const { dir } = options
  await endSupervisors(dir)
  const runtime = new SupervisedRuntime(options)
  try {
    // A new supervisor ends what one that was killed has left.
    await Promise.all([...new RunStore(dir).unfinished()].map(([id, { attempt }]) => runtime.wait({ id, attempt })))
    if ((await runtime.abilities()).runtimes.includes('container')) await runtime.removeStrayContainers()
  } finally {
    runtime.close()
  }
  await endSupervisors(dir)
  if (existsSync(unremovedFlag(dir))) {
    throw new BerthError('unavailable', 'a container could not be removed. Start its engine, and run this again')
  }
  for (const [id] of new RunStore(dir).unfinished()) {
    throw new BerthError('disk-failing', `the end of instance ${id} could not be recorded. Make room in ${dir}`)
  }
}

/** Each stops its runs with their grace, and exits after the last. */
async function endSupervisors(dir: string): Promise<void> {
  for (let left = await supervisorsIn(dir); left.length > 0; left = await supervisorsIn(dir)) {
    for (const supervisor of left) signalProcess(supervisor, 'SIGTERM')
    await delay(pollMs)
  }
}
