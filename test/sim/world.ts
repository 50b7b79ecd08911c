import { createHash } from 'node:crypto'
import type { Entry } from '../../src/audit/entry.ts'
import type { Spec } from '../../src/model/spec.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { Invariants } from './invariants.ts'
import type { LineShape } from './line.ts'
import { Machine, type MachineOptions } from './machine.ts'
import { FakeNetwork } from './network.ts'
import { pathOf } from './paths.ts'
import { Dice } from './random.ts'
import type { Process } from './runtime.ts'
import { Scheduler } from './scheduler.ts'
import { Signatures } from './signatures.ts'

interface Line {
  atMs: number
  who: string
  what: string | Entry
  workload?: string
}

const storyLines = 45

export class Violation extends Error {}

/** Reads a spec, and adds its terms to its environment for `Invariants`. */
export function specOf(input: Record<string, unknown>): Spec {
  const terms = {
    onLost: input.onLost ?? 'wait',
    job: input.kind === 'job',
    retries: input.retries ?? 0,
    parallel: input.parallel,
  }
  return parseSpec({
    command: ['serve'],
    ...input,
    env: { ...(input.env as object), SIM_TERMS: JSON.stringify(terms) },
  })
}

/** Machines that run the real mesh, host, controller and store, in one process and on virtual time. */
export class World {
  readonly scheduler = new Scheduler()
  readonly dice: Dice
  readonly network: FakeNetwork
  readonly invariants = new Invariants(this)
  readonly machines: Machine[] = []
  /** How often each rare path was reached. */
  readonly reached = new Map<string, number>()
  onLogged?: (who: string, entry: Entry) => void
  private failure?: { why: string; workload?: string; lines: number }
  private readonly lines: Line[] = []
  readonly signatures = new Signatures()
  private readonly trace = createHash('sha256')
  private frames = 0

  constructor(readonly seed: number) {
    this.dice = new Dice(seed)
    this.network = new FakeNetwork(this.scheduler, this.dice)
    this.network.onFrame = (frame) => {
      this.frames =
        (Math.imul(this.frames, 31) +
          frame.length +
          Math.floor(this.scheduler.nowMs * 1000) +
          frame[frame.length >> 1]) |
        0
    }
  }

  get nowMs(): number {
    return this.scheduler.nowMs
  }

  /** Of every frame, log entry, fault and process so far. */
  traceHash(): string {
    return this.trace.copy().update(`${this.frames} ${this.scheduler.events}`).digest('hex')
  }

  add(name: string, options: MachineOptions): Machine {
    // Ties between owners are broken by key, so the keys vary with the seed.
    const machine = new Machine(this, name, this.signatures.identity(`${name} ${this.seed % 16}`), options)
    this.machines.push(machine)
    this.invariants.watch(machine)
    return machine
  }

  /** Starts the machine with an invite from `inviter`. The first one, with none, founds the mesh. */
  async join(machine: Machine, inviter?: Machine): Promise<void> {
    const { role, scope, hosts } = machine.options
    machine.invite = inviter?.berth.mesh.invites.create({ role, scope, hosts, uses: 1, ttlMs: 3_600_000 })
    machine.start()
    await this.until(() => machine.node !== undefined, `${machine.name} joins`)
  }

  /** Waits until every node that is up has a link to every peer that is, all know the same roster, and the peers the same invites. */
  linked(): Promise<void> {
    const nodes = () => this.machines.flatMap(({ node }) => node?.mesh ?? [])
    const isLinked = () =>
      this.machines.every(({ up, node }) => !up || node) &&
      nodes().every((a) =>
        nodes().every(
          (b) =>
            a.records.heads.digests.roster === b.records.heads.digests.roster &&
            (b.roster.thisNode.role !== 'peer' || a.invites.all().every(({ id }) => b.invites.get(id))) &&
            ((a.roster.thisNode.role !== 'peer' && b.roster.thisNode.role !== 'peer') || a.presence.isWritable(b.id)),
        ),
      )
    return this.until(isLinked, 'the mesh is linked')
  }

  /** Puts the machine behind a slow line, and returns a function that makes it fast again. */
  slow({ name }: { name: string }, shape: LineShape): () => void {
    this.note(name, `its line has ${shape.kbitPerSecond} kbit/s and ${shape.roundTripMs} ms`)
    return this.network.slow(name, shape)
  }

  /** What really runs, hooks aside. */
  processes(workload?: string): (Process & { machine: string })[] {
    const wanted = ({ launch }: Process) =>
      !launch.hook && (workload ?? launch.env.BERTH_WORKLOAD) === launch.env.BERTH_WORKLOAD
    return this.machines.flatMap(({ name, runtime }) =>
      [...runtime.running].filter(wanted).map((process) => Object.assign(process, { machine: name })),
    )
  }

  async pass(ms: number): Promise<void> {
    await this.scheduler.run(this.nowMs + ms, () => this.failure !== undefined)
    this.check()
  }

  async until(condition: () => boolean, what = String(condition), withinMs = 120_000): Promise<void> {
    const done = await this.scheduler.run(this.nowMs + withinMs, () => this.failure !== undefined || condition())
    if (!done) this.fail(`after ${withinMs / 1000} s it still does not hold that ${what}`)
    this.check()
  }

  /** Lets time pass until the promise has settled. */
  async finish<T>(promise: Promise<T>): Promise<T> {
    let settled = false
    const note = () => {
      settled = true
    }
    promise.then(note, note)
    await this.until(() => settled, 'a request is answered')
    return promise
  }

  note(who: string, what: string, workload?: string): void {
    this.lines.push({ atMs: this.nowMs, who, what, workload })
    this.trace.update(`${this.nowMs} ${who} ${what}`)
  }

  logged(who: string, entry: Entry, leaf: string): void {
    this.lines.push({ atMs: this.nowMs, who, what: entry, workload: entry.workload })
    this.trace.update(leaf)
    this.onLogged?.(who, entry)
    const path = pathOf(entry)
    if (path) this.reach(path)
  }

  reach(path: string, times = 1): void {
    this.reached.set(path, (this.reached.get(path) ?? 0) + times)
  }

  fail(why: string, workload?: string): void {
    this.failure ??= { why, workload, lines: this.lines.length }
  }

  /** Throws the first violation, with the faults and the events of its workload that led up to it. */
  check(): void {
    if (!this.failure) return
    const { why, workload, lines } = this.failure
    const relevant = this.lines.slice(0, lines).filter((line) => !workload || (line.workload ?? workload) === workload)
    throw new Violation(`seed ${this.seed}: ${why}\n${tell(relevant.slice(-storyLines))}`)
  }

  story(): string {
    return tell(this.lines)
  }
}

function tell(lines: Line[]): string {
  const text = (what: string | Entry): string => {
    if (typeof what === 'string') return what
    const { type, workload, uid, slot, decision, node, owner, generation, epoch, reason } = what
    const subject =
      workload && `${workload}#${uid?.slice(0, 4)}${slot === undefined ? '' : `[${String(slot).slice(-6)}]`}`
    const details = [
      subject,
      decision?.slice(0, 6),
      node ?? owner,
      generation && `generation ${generation}`,
      epoch && `epoch ${epoch}`,
    ]
    return `logs ${type} ${[...details, reason && `(${reason})`].filter(Boolean).join(' ')}`
  }
  return lines
    .map(({ atMs, who, what }) => `  ${(atMs / 1000).toFixed(3).padStart(8)} s  ${who.padEnd(4)} ${text(what)}`)
    .join('\n')
}
