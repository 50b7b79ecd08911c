import { createHash } from 'node:crypto'
import { paths } from './paths.ts'
import type { Outcome } from './seed-thread.ts'

/** Adds up outcomes in the order of their seeds, in whatever order the threads finish them. */
export class Tally {
  runs = 0
  failed = 0
  readonly reached = new Map(paths.map((path) => [path, 0]))
  private virtualMs = 0
  private readonly trace = createHash('sha256')
  private readonly early = new Map<number, Outcome>()

  constructor(private readonly first: number) {}

  /** Yields each outcome that can now be counted, once it has been. */
  *add(outcome: Outcome): Generator<Outcome> {
    this.early.set(outcome.seed, outcome)
    for (let due = this.early.get(this.first + this.runs); due; due = this.early.get(this.first + this.runs)) {
      this.early.delete(due.seed)
      this.runs++
      if (due.failure) this.failed++
      for (const [path, count] of due.reached) this.reached.set(path, (this.reached.get(path) ?? 0) + count)
      this.trace.update(due.trace)
      this.virtualMs += due.virtualMs
      yield due
    }
  }

  speed(): string {
    const { user, system } = process.cpuUsage()
    const perSecond = (this.runs / ((user + system) / 1e6)).toFixed(1)
    return `${perSecond} runs a second of CPU time, ${Math.round(this.virtualMs / this.runs / 1000)} virtual seconds a run`
  }

  summary(): string {
    const { first, runs, failed } = this
    const trace = this.trace.copy().digest('hex')
    return `seeds ${first} to ${first + runs - 1}: ${runs - failed} passed, ${failed} failed, trace ${trace}`
  }
}
