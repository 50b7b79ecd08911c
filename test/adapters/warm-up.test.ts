import { expect, test } from 'vitest'
import { systemClock, systemRandom } from '../../src/daemon/adapters/system.ts'
import { warmUp } from '../../src/daemon/warm-up.ts'

test("a warm-up gets as far as a start, says nothing in the daemon's name, and leaves no timer", async () => {
  const timers = new Set<unknown>()
  const after = (ms: number, run: () => void) => {
    const cancel = systemClock.after(ms, () => {
      timers.delete(cancel)
      run()
    })
    timers.add(cancel)
    return () => {
      timers.delete(cancel)
      cancel()
    }
  }
  const said: string[] = []
  const say = (_: object, message: string) => void said.push(message)
  const diagnostics = { debug: say, info: say, warn: say, error: say }
  await warmUp({ clock: { ...systemClock, after }, random: systemRandom, diagnostics })
  await new Promise(setImmediate)
  expect([said, timers.size]).toEqual([[], 0])
})
