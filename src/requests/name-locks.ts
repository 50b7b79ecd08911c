import { timing } from '../model/limits.ts'
import { type Clock, within } from '../util/clock.ts'
import { BerthError } from '../util/errors.ts'

/**
 * A change reads the catalog and stores its result in different turns of the event loop. Holding its workloads' names
 * meanwhile keeps another request on this node from passing the same `ifGeneration`.
 */
export class NameLocks {
  private readonly held = new Map<string, Promise<void>>()

  constructor(private readonly clock: Clock) {}

  /** Takes all of the names at once, so that two requests can never wait for each other. */
  async holding<T>(names: string[], work: () => T | Promise<T>): Promise<T> {
    const deadlineMs = this.clock.now() + timing.callMs
    for (let name = this.firstHeld(names); name !== undefined; name = this.firstHeld(names)) {
      const leftMs = deadlineMs - this.clock.now()
      if (leftMs <= 0) {
        throw new BerthError('busy', `another request is changing ${name}, so nothing was changed. Try again`)
      }
      await within(this.clock, leftMs, this.held.get(name) ?? Promise.resolve())
    }
    let release = (): void => undefined
    const released = new Promise<void>((resolve) => {
      release = resolve
    })
    for (const name of names) this.held.set(name, released)
    try {
      return await work()
    } finally {
      for (const name of names) this.held.delete(name)
      release()
    }
  }

  isHeld(name: string): boolean {
    return this.held.has(name)
  }

  private firstHeld(names: string[]): string | undefined {
    return names.find((name) => this.held.has(name))
  }
}
