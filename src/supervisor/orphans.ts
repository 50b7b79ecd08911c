import type { RunKey } from '../host/runtime.ts'
import { uptimeMs } from '../system/boot.ts'
import { tryTo } from '../system/files.ts'
import { Container } from './container/container.ts'
import { processHandle } from './process/tree.ts'
import { signalProcess } from './processes.ts'
import { type Outcome, type RunStore, unknown } from './run-store.ts'
import { Termination } from './termination.ts'

/** Ends what a dead supervisor left. It cannot be adopted: only a parent gets the output and the exit code. */
export async function endOrphan(dir: string, records: RunStore, key: RunKey, supervisor: string): Promise<Outcome> {
  const live = records.live(key)
  // A retired supervisor may have seen the end, and then have exited.
  if (!live) return records.outcome(key) ?? unknown('its supervisor died')
  // So that a successor leaves it to this one.
  tryTo(() => records.begin(key.id, { ...live, supervisor }))
  const { boot, graceMs, trace: locator } = live
  const sameBoot = boot === records.boot
  const handle = locator.container ? new Container(dir, locator, locator.container) : processHandle(locator, false)
  if (sameBoot) {
    // The engine's command might yet start the container.
    if (locator.container && locator.leader) signalProcess(locator.leader, 'SIGKILL')
    await new Termination(handle, uptimeMs() + graceMs).done
  }
  // After a reboot its pids and cgroups mean nothing, but an engine still keeps its container.
  if (sameBoot || locator.container) await handle.release().catch(() => {})
  return unknown(sameBoot ? 'its supervisor died' : 'the machine was restarted')
}
