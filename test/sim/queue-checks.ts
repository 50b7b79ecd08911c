import type { Machine, MachineOptions } from './machine.ts'
import { specOf, type World } from './world.ts'

export const gpusPerHost = 4
/** The peers have this long to agree on a change of the order. */
const agreeMs = 2000
/** A slot that started this soon after another was being placed at the same time. */
const togetherMs = 500

export const gpuHost = (zone = 'a'): MachineOptions => ({
  role: 'worker',
  nodeFile: { labels: { zone }, devices: { gpu: Array.from({ length: gpusPerHost }, (_, at) => ({ id: `g${at}` })) } },
})

export interface GpuJob {
  name: string
  user: string
  runMs: number
  gpus?: number
  replicas?: number
  priority?: number
  timeoutMs?: number
  zone?: string
  more?: object
}

type Known = Required<Pick<GpuJob, 'gpus' | 'replicas' | 'priority'>> & GpuJob & { appliedAtMs: number }

interface Run {
  job: Known
  zone: string
  fromMs: number
  untilMs: number
}

/** Judges the order of jobs by what really ran, and reads nothing of what the peers believe. */
export class QueueChecks {
  private readonly jobs = new Map<string, Known>()
  private readonly runs: Run[] = []

  constructor(private readonly world: World) {
    for (const { runtime, nodeFile } of world.machines) {
      const { onStart } = runtime
      runtime.onStart = (process, ...rest) => {
        onStart?.(process, ...rest)
        const job = this.jobs.get(process.launch.env.BERTH_WORKLOAD)
        const zone = nodeFile.labels.zone
        if (job) this.runs.push({ job, zone, fromMs: world.nowMs, untilMs: world.nowMs + job.runMs })
      }
    }
  }

  async apply(on: Machine, job: GpuJob): Promise<void> {
    const known = { gpus: 1, replicas: 1, priority: 0, ...job, appliedAtMs: this.world.nowMs }
    this.jobs.set(job.name, known)
    await this.world.finish(on.berth.changes.apply([gpuSpec(known)], { user: job.user }))
    // Age counts in whole milliseconds.
    await this.world.pass(2)
  }

  /** When each of its slots started. */
  startsOf(name: string): number[] {
    return this.runs.flatMap(({ job, fromMs }) => (job.name === name ? fromMs : []))
  }

  get waitingSlots(): number {
    return [...this.jobs.values()].reduce((sum, { replicas }) => sum + replicas, 0) - this.runs.length
  }

  /** No slot took room that a job before it could have had, and that job then went on waiting. */
  expectNoInversion(): void {
    for (const { job, zone, fromMs } of this.runs) {
      const passed = [...this.jobs.values()].find(
        (other) =>
          other.appliedAtMs < fromMs - agreeMs &&
          this.startsOf(other.name).filter((atMs) => atMs < fromMs + togetherMs).length < other.replicas &&
          other.gpus <= job.gpus &&
          (other.zone ?? zone) === zone &&
          // A shorter timeout may open a gap to it alone.
          (job.timeoutMs ?? Number.POSITIVE_INFINITY) >= (other.timeoutMs ?? Number.POSITIVE_INFINITY) &&
          this.comesFirst(other, job, fromMs),
      )
      if (passed)
        this.world.fail(`an inversion: ${job.name} started at ${Math.round(fromMs)} ms ahead of ${passed.name}`)
    }
    this.world.check()
  }

  /**
   * Keeps more small jobs waiting than can start, until the large one has started. Its turn comes once the jobs before it
   * have run, and its node is then clear within the longest run.
   */
  async expectNoStarvation(
    large: string,
    withinMs: number,
    applySmall: (count: number) => Promise<void>,
  ): Promise<void> {
    const { world } = this
    for (let count = 0, untilMs = world.nowMs + withinMs; this.startsOf(large).length === 0; await world.pass(200)) {
      while (this.waitingSlots < 3) await applySmall(count++)
      if (world.nowMs > untilMs)
        world.fail(`starvation: ${large} has waited ${withinMs} ms while ${count} small jobs came`)
    }
  }

  /** Only where that has been so for as long as the peers may take. */
  private comesFirst(a: Known, b: Known, atMs: number): boolean {
    if (a.priority !== b.priority) return a.priority > b.priority
    if (a.user === b.user) return a.appliedAtMs < b.appliedAtMs
    return 1.05 * this.useOf(a.user, atMs) + 100 < this.useOf(b.user, atMs - agreeMs)
  }

  private useOf(user: string, atMs: number): number {
    const used = ({ job, fromMs, untilMs }: Run) =>
      (job.gpus / gpusPerHost) * Math.max(0, Math.min(untilMs, atMs) - fromMs)
    return this.runs.reduce((sum, run) => sum + (run.job.user === user ? used(run) : 0), 0)
  }
}

export function gpuSpec({ name, runMs, gpus = 1, replicas, priority, timeoutMs, zone, more }: GpuJob) {
  return specOf({
    name,
    kind: 'job',
    command: ['exit', '0', String(runMs)],
    resources: { gpu: gpus },
    replicas,
    priority,
    ...(timeoutMs && { timeout: `${timeoutMs}ms`, stopGrace: '0s' }),
    ...(zone && { selector: `zone=${zone}` }),
    ...more,
  })
}
