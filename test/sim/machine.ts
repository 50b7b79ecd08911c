import { BerthNode } from '../../src/daemon/node.ts'
import type { VariableProvider } from '../../src/host/assignment.ts'
import { serveMoves } from '../../src/host/volumes/server.ts'
import type { Network } from '../../src/mesh/network.ts'
import type { Facts, Role } from '../../src/model/node.ts'
import { deviceFactsOf, type NodeFile, nodeFileSchema } from '../../src/model/node-file.ts'
import { retentionOf } from '../../src/model/retention.ts'
import type { Clock } from '../../src/util/clock.ts'
import { BerthError } from '../../src/util/errors.ts'
import { parseBytes } from '../../src/util/quantity.ts'
import { parseInvite } from '../../src/wire/invite.ts'
import type { Identity } from '../../src/wire/keys.ts'
import { fakeCipher } from './cipher.ts'
import { steadyCounters } from './counters.ts'
import { FakeDisk } from './disk.ts'
import { FakeRuntime } from './runtime.ts'
import { Life } from './scheduler.ts'
import { FakeVolumes } from './volumes.ts'
import type { World } from './world.ts'

export interface MachineOptions {
  role: Role
  scope?: string
  hosts?: string[]
  nodeFile?: object
  runtimes?: string[]
  variableProviders?: VariableProvider[]
}

/** Where every simulated wall clock starts. */
export const epochMs = Date.UTC(2030, 0, 1)

/** One machine: its clocks, disk and processes, and the daemon that comes and goes on it. */
export class Machine {
  /** Set while the daemon is up and a member. */
  node?: BerthNode
  life?: Life
  network!: Network
  invite?: string
  /** It is off for good. */
  destroyed = false
  wallOffsetMs = 0
  /** Its clocks' speed. */
  rate = 1
  nodeFile: NodeFile
  readonly disk: FakeDisk
  readonly runtime: FakeRuntime
  readonly volumes: FakeVolumes
  private boots = 0
  private bootedAtMs = 0

  constructor(
    private readonly world: World,
    readonly name: string,
    readonly identity: Identity,
    readonly options: MachineOptions,
  ) {
    this.nodeFile = nodeFileSchema.parse(options.nodeFile ?? {})
    this.disk = new FakeDisk(world.scheduler, world.dice)
    this.runtime = new FakeRuntime(world.scheduler, world.dice, this)
    this.volumes = new FakeVolumes(world, this)
  }

  get up(): boolean {
    return this.life?.alive ?? false
  }

  /** For scenarios, which know that the daemon is up. */
  get berth(): BerthNode {
    if (!this.node) throw new Error(`${this.name} is down`)
    return this.node
  }

  uptime(): number {
    return 10_000 + (this.world.scheduler.nowMs - this.bootedAtMs) * this.rate
  }

  start(): void {
    if (this.up || this.destroyed) return
    const { world, name, identity } = this
    const life = new Life()
    this.life = life
    world.note(name, 'the daemon starts')
    const clock: Clock = {
      now: () => this.uptime(),
      uptime: () => this.uptime(),
      wall: () => Math.floor(epochMs + world.scheduler.nowMs + this.wallOffsetMs),
      bootId: `${name}-${this.boots}`,
      after: (ms, run) => world.scheduler.after(ms > 0 ? ms / this.rate + 1e-6 : 0, life, run),
    }
    const bug = (what: string, error: unknown) =>
      world.fail(`${name}: ${what}: ${error instanceof Error ? error.stack : error}`)
    const quiet = () => undefined
    const diagnostics = {
      debug: quiet,
      info: quiet,
      warn: quiet,
      error: (fields: { err?: unknown }, what: string) => bug(what, fields.err),
    }
    const runtime = this.runtime.connect(life)
    this.network = world.network.attach(name, identity.id, life)
    const options = {
      name,
      identity,
      cipher: fakeCipher(identity.id),
      facts: this.facts(),
      disk: this.disk.open(life),
      network: this.network,
      invite: this.invite === undefined ? undefined : parseInvite(this.invite),
      retention: () => retentionOf(this.nodeFile.retain),
      hosting: () => ({
        nodeFile: () => this.nodeFile,
        runtime,
        files: runtime,
        counters: steadyCounters(clock),
        variableProviders: this.options.variableProviders,
      }),
    }
    BerthNode.start({ clock, random: world.dice, diagnostics }, options).then(
      (node) => {
        this.node = node
        if (node.host) serveMoves({ ...node.mesh, env: node.env, host: node.host, disk: this.volumes.connect(life) })
      },
      (error) => {
        if (!(error instanceof BerthError)) bug('starting', error)
        this.crash(`the daemon gives up: ${error.message}`)
      },
    )
  }

  /** Replaces the node file, and has a daemon that is up read it. */
  reload(nodeFile: object): void {
    this.world.note(this.name, 'its node file changes')
    this.nodeFile = nodeFileSchema.parse(nodeFile)
    this.node?.host?.devices.announce()
    this.node?.mesh.changeFacts(this.facts())
    this.node?.mesh.pruner.reconsider()
  }

  private facts(): Omit<Facts, 'addresses'> {
    const { nodeFile } = this
    const devices = Object.entries(nodeFile.devices).map(([kind, list]) => [kind, list.length])
    return {
      version: 'sim',
      ...deviceFactsOf(nodeFile),
      labels: nodeFile.labels,
      paths: [],
      warnings: [],
      ingress: nodeFile.ingress && true,
      signers: nodeFile.allow.signers,
      runtimes: this.options.runtimes ?? ['process', 'container'],
      capacity: { cpu: 4000, memory: parseBytes(nodeFile.capacity.memory ?? '4Gi'), ...Object.fromEntries(devices) },
    }
  }

  crash(what = 'the daemon is killed', closesLinks = true): void {
    if (!this.life?.alive) return
    this.world.note(this.name, what)
    this.world.network.detach(this.name, closesLinks)
    this.life.alive = false
    this.countRefusals()
    this.node = undefined
  }

  /** Adds this daemon's refusals to the rare paths. */
  countRefusals(): void {
    const paths = {
      'stale-epoch': 'stale epoch refused',
      replayed: 'replay refused',
      'disk-failing': 'full disk refused',
    }
    for (const [code, count] of this.node?.mesh.links.refusals ?? [])
      if (code in paths) this.world.reach(paths[code], count)
  }

  freeze(ms: number): void {
    if (!this.life?.alive) return
    this.world.note(this.name, `the daemon is frozen for ${Math.round(ms)} ms`)
    this.life.frozenUntilMs = this.world.scheduler.nowMs + ms
  }

  /** An orderly shutdown. It never ends if the daemon dies first. */
  async shutDown(): Promise<void> {
    this.world.note(this.name, 'it shuts down')
    const { host, mesh } = this.berth
    await host?.shutdown.run()
    await mesh.store.synced().catch(() => undefined)
    this.crash('the daemon exits')
    this.powerOff('it is off')
  }

  powerOff(what = 'the power fails'): void {
    this.world.note(this.name, what)
    this.crash('the daemon ends with it', false)
    this.runtime.powerOff()
    this.boots++
    this.bootedAtMs = this.world.scheduler.nowMs
  }

  destroy(): void {
    this.powerOff()
    this.destroyed = true
    this.world.note(this.name, 'it will never come back')
  }
}
