import { readText } from '../../system/files.ts'
import { listProcesses, type ProcessInfo, signalProcess } from '../processes.ts'

/**
 * If `podman start` is killed after it has made the container's first process and before it has stored that, the process waits
 * for ever, and `podman rm` knows nothing of it. Its monitor, conmon, has the container's name, and ends when its children do.
 */
export async function endHalfStarted(name: string): Promise<void> {
  const all = await listProcesses()
  const hasArguments = ({ pid }: ProcessInfo, words: string): boolean =>
    readText(`/proc/${pid}/cmdline`)?.includes(`\0${words}\0`) === true
  const under = new Set(all.flatMap((one) => (hasArguments(one, `-n\0${name}`) ? one.pid : [])))
  for (const parent of under) {
    // A monitor whose container has ended runs `podman container cleanup`, which is left to finish.
    for (const child of all.filter((one) => one.parent === parent && !hasArguments(one, 'cleanup'))) {
      under.add(child.pid)
      signalProcess(child, 'SIGKILL')
    }
  }
}
