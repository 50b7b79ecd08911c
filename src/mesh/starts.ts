import { type Clock, within } from '../util/clock.ts'

/** Longer than a start takes on a near host, and shorter than the wait before a heartbeat announces the change. */
const longestWaitMs = 20

/** Lets a placement go before work that it does not need, such as offering its spec to the other peers. */
export class Starts {
  private latest: Promise<unknown> | undefined

  constructor(private readonly clock: Clock) {}

  async track<T>(answer: Promise<T>): Promise<T> {
    this.latest = answer
    try {
      return await answer
    } finally {
      if (this.latest === answer) this.latest = undefined
    }
  }

  /** Resolves once the latest `place` is answered, or after a moment. */
  async giveWay(): Promise<void> {
    if (this.latest) await within(this.clock, longestWaitMs, Promise.allSettled([this.latest]))
  }
}
