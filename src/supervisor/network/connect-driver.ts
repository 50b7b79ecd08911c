import type { Launch } from '../../host/runtime.ts'
import type { Driver } from '../driver.ts'
import { ConnectListeners } from './connect-listeners.ts'

/** Has the loopback addresses of a process's `connect` open from before its command until its last process is gone. */
export function withListeners(driver: Driver, { id, connect }: Launch): Driver {
  if (!connect) return driver
  const listeners = new ConnectListeners(id)
  driver.locator.listens = true
  return {
    locator: driver.locator,
    async prepare(record, ending) {
      // The record comes first: by it a daemon knows who has taken the port.
      await driver.prepare(record, ending)
      await listeners.listenOnLoopback(connect)
    },
    start: () => driver.start(),
    ended: () => driver.ended(),
    signalAll: (signal) => driver.signalAll(signal),
    release() {
      listeners.close()
      return driver.release()
    },
  }
}
