import { constants } from 'node:os'
import { timing } from '../../model/limits.ts'

/** The exit status that a shell gives a program which the signal has ended. */
export function statusOfSignal(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal]
}

/** A wrapper such as npx passes on the signal that this process got too, within this time. */
const duplicateMs = timing.heartbeatMs / 2

/** Tells a second Ctrl-C from the first one arriving twice. */
export class Interrupts {
  private firstAtMs: number | undefined

  next(): 'first' | 'duplicate' | 'again' {
    if (this.firstAtMs !== undefined) return performance.now() - this.firstAtMs > duplicateMs ? 'again' : 'duplicate'
    this.firstAtMs = performance.now()
    return 'first'
  }
}
