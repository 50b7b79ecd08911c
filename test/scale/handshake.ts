import { timing } from '../../src/model/limits.ts'
import { BerthError } from '../../src/util/errors.ts'
import type { Box, Rig } from './rig.ts'

/** The choice of Noise, its two further messages, and the opening of a stream. */
const roundTrips = 4
/** As in the real adapter, a dial waits this many times its slowest step, if that is longer than it was told to. */
const slowestSteps = 4

/**
 * What comes before a link: each side does its part of a handshake's work in turn, and waits for its core to do so.
 * A dial that is given up has still cost the steps that were begun. A relayed one waits in no kernel's queue.
 */
export function shakeHands(rig: Rig, from: Box, to: Box, stallMs: number, isDirect: boolean): Promise<void> {
  const { scheduler, network } = rig
  const [near, far, startedAtMs] = [from.life, to.life, scheduler.nowMs]
  return new Promise((resolve, reject) => {
    let [isOver, slowestMs] = [false, 0]
    const step = (done: number) => {
      if (done === roundTrips) return resolve()
      const sentAtMs = scheduler.nowMs
      const waitMs = Math.min(Math.max(stallMs, slowestSteps * slowestMs), startedAtMs + timing.dialMs - sentAtMs)
      const cancel = scheduler.after(waitMs, near, () => {
        isOver = true
        reject(new BerthError('unreachable', 'no answer'))
      })
      const answer = () => {
        to.count('handshakes', 1 / roundTrips)
        scheduler.after(network.latencyMs(), near, () => {
          if (isOver) return
          cancel()
          from.count('handshakes', 1 / roundTrips)
          slowestMs = Math.max(slowestMs, scheduler.nowMs - sentAtMs)
          step(done + 1)
        })
      }
      const { core } = to
      if (done === 0 && core && isDirect) scheduler.interrupt(network.latencyMs(), far, () => core.accept(answer))
      else scheduler.after(network.latencyMs(), far, answer)
    }
    step(0)
  })
}
