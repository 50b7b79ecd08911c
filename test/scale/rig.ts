import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { LevelDisk } from '../../src/daemon/adapters/level-disk.ts'
import { BerthNode } from '../../src/daemon/node.ts'
import { ArchiveCollector } from '../../src/dataplane/archive-transfer/collector.ts'
import type { Role } from '../../src/model/node.ts'
import { nodeFileSchema } from '../../src/model/node-file.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import type { Disk } from '../../src/store/disk.ts'
import type { Clock } from '../../src/util/clock.ts'
import { BerthError } from '../../src/util/errors.ts'
import { parseInvite } from '../../src/wire/invite.ts'
import type { Identity } from '../../src/wire/keys.ts'
import { steadyCounters } from '../sim/counters.ts'
import { FakeDisk } from '../sim/disk.ts'
import { FakeNetwork } from '../sim/network.ts'
import { Dice } from '../sim/random.ts'
import { FakeRuntime } from '../sim/runtime.ts'
import { Life } from '../sim/scheduler.ts'
import { memoisedKey } from '../sim/signatures.ts'
import { Core, CoreScheduler } from './core.ts'
import { shakeHands } from './handshake.ts'
import { cpuMs, meter, prices } from './prices.ts'

// The simulator without its invariants and its story, which would cost more than the logic, and with meters instead.

const nodeFile = nodeFileSchema.parse({})
/**
 * `frames` and `bytes` count both directions. `planned` counts reconciles, and `signed` and `checks` signatures. `cpuMs`
 * includes what has a price.
 */
const noUse = { cpuMs: 0, frames: 0, bytes: 0, reads: 0, signed: 0, checks: 0, handshakes: 0, planned: 0 }
export type Use = typeof noUse

export interface Measured {
  virtualMs: number
  /** The sum over these nodes, or over all. */
  of(...boxes: Box[]): Use
}

const syncMs = 1
const lookEveryMs = 5

/** One machine. */
export class Box {
  use: Use = { ...noUse }
  readonly identity: Identity
  readonly runtime: FakeRuntime
  private running?: BerthNode
  life = new Life()
  core?: Core
  /** Rows that it reads by key as if they were on its disk. */
  sharedRows?: Map<string, Uint8Array>
  private isListening = false
  private level?: LevelDisk
  readonly memory: FakeDisk

  constructor(
    private readonly rig: Rig,
    readonly name: string,
    readonly role: Role,
  ) {
    const key = memoisedKey(name)
    this.identity = {
      id: key.id,
      sign: (message) => {
        this.count('signed')
        return key.sign(message)
      },
      verify: () => {
        this.count('checks')
        return true
      },
    }
    this.runtime = new FakeRuntime(rig.scheduler, rig.dice, { uptime: () => rig.scheduler.nowMs, rate: 1 })
    this.memory = new FakeDisk(rig.scheduler, rig.dice)
  }

  get up(): boolean {
    return this.running !== undefined
  }

  get node(): BerthNode {
    if (!this.running) throw new Error(`${this.name} is down`)
    return this.running
  }

  /** By its stored status, how many of the workload's slots are healthy or have succeeded. */
  good(uid: string): number {
    const status = this.running?.controller?.statuses.get(uid)
    return status ? status.slots.healthy + status.slots.succeeded : 0
  }

  count(what: keyof typeof prices, count = 1): void {
    this.use[what] += count
    this.spend(count * prices[what])
  }

  spend(ms: number): void {
    this.use.cpuMs += ms
    this.core?.spend(ms)
  }

  /** From now on this daemon's work takes virtual time. */
  takeCore(): void {
    this.core = new Core(this.rig.scheduler, this.life)
    this.rig.scheduler.cores.set(this.life, this.core)
  }

  async start(invite?: string, { onCore = false } = {}): Promise<void> {
    const { rig, name, identity } = this
    const { scheduler } = rig
    const life = new Life()
    life.afterEvent = () => rig.charge(this.core?.endEvent() === false ? undefined : this)
    this.life = life
    this.core = undefined
    if (onCore) this.takeCore()
    const aheadMs = () => this.core?.aheadMs ?? 0
    const now = () => scheduler.nowMs + aheadMs()
    const clock: Clock = {
      now,
      uptime: now,
      wall: () => Math.floor(rig.epochMs + now()),
      bootId: name,
      after: (ms, run) => scheduler.after(aheadMs() + (ms > 0 ? ms + 1e-6 : 0), life, run),
    }
    const quiet = () => undefined
    const error = ({ err }: { err?: unknown }, what: string) => rig.fail(`${name}: ${what}`, err)
    const network = rig.network.attach(name, identity.id, life)
    const runtime = this.runtime.connect(life)
    const capacity = { cpu: 4000, memory: 2 ** 32 }
    const options = {
      name,
      identity,
      facts: { version: 'sim', labels: {}, paths: [], warnings: [], runtimes: ['process'], capacity },
      disk: await this.openDisk(life),
      // Only the founder's card has an address, so a real daemon that is started on its folder dials nobody.
      network: {
        ...network,
        addresses: () => (this === rig.boxes[0] ? network.addresses() : []),
        // Both ends accept a link in the dialler's event.
        start: (user) => {
          this.isListening = true
          return network.start({
            accept: (link) => rig.apart(this, () => user.accept(link)),
            relaysFor: (node) => user.relaysFor(node),
          })
        },
        dial: async (node, _addresses, ms) => {
          const other = await this.reach(node, ms, true)
          await network.dial(node, [`${other.name}:1`], ms)
        },
        dialThrough: async (node, relay, ms) => {
          await this.reach(node, ms, false)
          await network.dialThrough(node, relay, ms)
        },
      },
      invite: invite === undefined ? undefined : parseInvite(invite),
      hosting: () => ({ nodeFile: () => nodeFile, runtime, files: runtime, counters: steadyCounters(clock) }),
    }
    const env = { clock, random: rig.dice, diagnostics: { debug: quiet, info: quiet, warn: quiet, error } }
    BerthNode.start(env, options).then(
      (node) => this.watch(node),
      (cause) => rig.fail(`${name} did not start`, cause),
    )
    rig.charge(this)
  }

  /** Kills the daemon. Its workloads go on. */
  async kill(closesLinks = true): Promise<void> {
    this.rig.network.detach(this.name, closesLinks)
    this.life.alive = false
    this.isListening = false
    this.running = undefined
    await this.level?.close()
  }

  async powerOff(): Promise<void> {
    await this.kill(false)
    this.runtime.powerOff()
  }

  private async reach(node: string, stallMs: number, isDirect: boolean): Promise<Box> {
    const { rig } = this
    const other = rig.byKey.get(node) as Box
    if (!other.isListening) throw new BerthError('unreachable', 'the connection was refused')
    if (!rig.isSplit) await shakeHands(rig, this, other, stallMs, isDirect)
    return other
  }

  private watch(node: BerthNode): void {
    this.running = node
    // No files are moved here, but what decides which to keep has a cost.
    new ArchiveCollector({ ...node.mesh, ...node, blobs: { sweep: async () => undefined } }, {})
    const reconciler = node.controller?.reconciler
    if (!reconciler) return
    const reconcile = reconciler.reconcile.bind(reconciler)
    reconciler.reconcile = (uid) => {
      this.use.planned++
      return reconcile(uid)
    }
  }

  private async openDisk(life: Life): Promise<Disk> {
    const { rig } = this
    this.level = rig.dir === undefined ? undefined : await LevelDisk.open(join(rig.dir, this.name, 'store'))
    const disk = this.level ?? this.memory.open(life)
    const timed = <T>(work: Promise<T>, ms: number) => (this.level ? rig.outside(this, life, work, ms) : work)
    return {
      get: (key) => {
        if (!rig.looking) this.use.reads++
        return disk.get(key) ?? this.sharedRows?.get(key)
      },
      range: async (range) => {
        const rows = await timed(disk.range(range), 0.05)
        this.use.reads += rows.length
        return rows
      },
      write: (changes) => timed(disk.write(changes), syncMs),
    }
  }
}

export class Rig {
  readonly scheduler = new CoreScheduler()
  readonly dice = new Dice(1)
  readonly network = new FakeNetwork(this.scheduler, this.dice)
  readonly epochMs = Date.now()
  readonly byKey = new Map<string, Box>()
  isSplit = false
  /** What is read to see whether a condition holds is nobody's cost. */
  looking = false
  private readonly byName = new Map<string, Box>()
  private readonly waits: { box: Box; done: Promise<void> }[] = []
  private failure?: Error
  private measuring = false
  private chargedMs = 0

  /** With a folder, each node's disk is a real LevelDB in it. */
  constructor(readonly dir?: string) {
    this.network.meddlers.add((from, to, frame) => {
      for (const name of [from, to]) {
        const box = this.byName.get(name) as Box
        box.count('frames')
        box.use.bytes += frame.length
      }
      return undefined
    })
  }

  get boxes(): Box[] {
    return [...this.byName.values()]
  }

  /** How many processes run. */
  get running(): number {
    return this.boxes.reduce((sum, { runtime }) => sum + runtime.running.size, 0)
  }

  /** Makes machines, and does not start them. */
  build(role: Role, count: number): Box[] {
    const first = this.boxes.filter((box) => box.role === role).length + 1
    const built = Array.from({ length: count }, (_, at) => new Box(this, `${role}-${first + at}`, role))
    for (const box of built) {
      this.byName.set(box.name, box)
      this.byKey.set(box.identity.id, box)
    }
    return built
  }

  /** Adds nodes, all at once and from one invite, and waits until all know all. The first peer founds the mesh. */
  async add(role: Role, count: number, settleMs = 10_000): Promise<Box[]> {
    const added = this.build(role, count)
    const [founder] = this.boxes
    if (!founder.up) await founder.start()
    await this.until('the founder is up', () => founder.up)
    const invite = founder.node.mesh.invites.create({ role, uses: count, ttlMs: 3_600_000 })
    for (const box of added) if (box !== founder) await box.start(invite)
    await this.linked()
    await this.pass(settleMs)
    return added
  }

  /** Waits until each node has heard each peer, each peer each node, and all have one roster. */
  async linked(): Promise<void> {
    const peers = this.boxes.filter(({ role }) => role === 'peer')
    const knows = ({ node: { mesh: a } }: Box, { node: { mesh: b } }: Box) =>
      a.presence.isWritable(b.id) &&
      b.presence.isWritable(a.id) &&
      a.records.heads.digests.roster === b.records.heads.digests.roster
    await this.untilEach('is up', this.boxes, ({ up }) => up)
    await this.untilEach('is linked', this.boxes, (box) => peers.every((peer) => knows(box, peer)))
  }

  /** Cuts every link between the two sides, and returns a function that heals them. */
  split(side: Box[], others: Box[]): () => void {
    const pairs = side.flatMap((a) => others.map((b): [string, string] => [a.name, b.name]))
    const heal = this.network.cut([...pairs, ...pairs.map(([a, b]): [string, string] => [b, a])])
    this.isSplit = true
    return () => {
      this.isSplit = false
      heal()
    }
  }

  /** Resolves with the uids. */
  async apply(box: Box, inputs: object[]): Promise<string[]> {
    const specs = inputs.map((input) => parseSpec({ command: ['serve'], ...input }))
    let uids: string[] | undefined
    this.scheduler.after(0, Object.assign(new Life(), { afterEvent: () => this.charge(box) }), () =>
      box.node.changes.apply(specs, {}).then(
        (applied) => {
          uids = applied.map(({ uid }) => uid)
        },
        (error) => this.fail('an apply failed', error),
      ),
    )
    await this.until('an apply is answered', () => uids !== undefined)
    return uids as string[]
  }

  async measure(work: () => Promise<unknown>): Promise<Measured> {
    const { boxes, scheduler } = this
    const fromMs = scheduler.nowMs
    for (const box of boxes) box.use = { ...noUse }
    this.measuring = true
    this.charge(undefined)
    await work()
    this.measuring = false
    const used = new Map(this.boxes.map((box) => [box, { ...box.use }]))
    const of = (...some: Box[]) => {
      const sum = { ...noUse }
      for (const box of some.length > 0 ? some : used.keys())
        for (const key in sum) sum[key] += used.get(box)?.[key] ?? 0
      return sum
    }
    return { virtualMs: scheduler.nowMs - fromMs, of }
  }

  /** Collects the garbage and lets LevelDB finish compacting, so that a short measurement does not pay for the past. */
  async quieten(): Promise<void> {
    globalThis.gc?.()
    for (let busy = this.dir !== undefined; busy; ) {
      const beforeMs = cpuMs()
      await delay(500)
      busy = cpuMs() - beforeMs > 5
    }
  }

  async pass(ms: number): Promise<void> {
    const untilMs = this.scheduler.nowMs + ms
    this.charge(undefined)
    while (await this.scheduler.run(untilMs, () => this.waits.length > 0 || this.failure !== undefined)) {
      if (this.failure) throw this.failure
      for (const { box, done } of this.waits.splice(0)) await done.then(() => this.charge(box))
    }
  }

  async until(what: string, holds: () => boolean, withinMs = 600_000): Promise<void> {
    for (const deadlineMs = this.scheduler.nowMs + withinMs; ; await this.pass(lookEveryMs)) {
      this.looking = true
      const done = holds()
      this.looking = false
      if (done) return
      if (this.scheduler.nowMs > deadlineMs) throw new Error(`after ${withinMs / 1000} s it does not hold that ${what}`)
    }
  }

  /** Waits until each item has been seen to pass. */
  untilEach<T>(what: string, items: T[], passes: (item: T) => boolean, withinMs?: number): Promise<void> {
    let at = 0
    const all = () => {
      while (at < items.length && passes(items[at])) at++
      return at === items.length
    }
    return this.until(`each ${what}`, all, withinMs)
  }

  /** Gives a node the process's CPU time since the last call. */
  charge(box: Box | undefined): void {
    if (!this.measuring) return
    const nowMs = cpuMs()
    box?.spend(Math.max(0, nowMs - this.chargedMs - meter.readingMs))
    this.chargedMs = nowMs
  }

  /** For one node's work within an event of another. */
  apart<T>(box: Box, work: () => T): T {
    const beforeMs = cpuMs()
    const result = work()
    const spentMs = cpuMs() - beforeMs
    box.spend(spentMs)
    this.chargedMs += spentMs
    return result
  }

  /** Virtual time stands still until the real work is done, and its answer then takes `ms`. */
  outside<T>(box: Box, life: Life, work: Promise<T>, ms: number): Promise<T> {
    return new Promise((resolve) => {
      const done = work.then(
        (value) => void this.scheduler.after(ms, life, () => resolve(value)),
        (error) => this.fail(`the disk of ${box.name} failed`, error),
      )
      this.waits.push({ box, done })
    })
  }

  fail(what: string, cause: unknown): void {
    this.failure ??= new Error(what, { cause })
  }

  async close(): Promise<void> {
    for (const box of this.boxes) if (box.up) await box.kill()
  }
}
