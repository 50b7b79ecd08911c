import { hash } from 'node:crypto'
import type { Entry } from '../../src/audit/entry.ts'
import type { Exit } from '../../src/model/exit.ts'
import type { Change } from '../../src/store/disk.ts'
import { parseBytes } from '../../src/util/quantity.ts'
import { DeviceInvariants } from './device-invariants.ts'
import { LogInvariants } from './log-invariants.ts'
import type { Machine } from './machine.ts'
import type { Process } from './runtime.ts'
import { SweepInvariants } from './sweep-invariants.ts'
import type { World } from './world.ts'

/** What the user asked for. `World.spec` puts it into the environment, so that a process shows it by itself. */
interface Terms {
  onLost: string
  job: boolean
  retries: number
  parallel?: number
}

/**
 * The promises, checked at every event that could break one: when a process starts, and when a batch reaches a disk.
 * The truth is what the fake runtime runs. The logs are read only to check them, and to learn a decision's uid.
 */
export class Invariants {
  /** Each machine's synced entries. */
  readonly logs = new Map<string, Entry[]>()
  /** For each uid, how many times the user has said `restart`. */
  readonly restarts = new Map<string, number>()
  /** Machines whose past has been tampered with on purpose. */
  readonly tampered = new Set<string>()
  /** Every start of a process that is not a hook. */
  readonly history: { machine: string; process: Process; atMs: number }[] = []
  private readonly leaves = new Map<string, string[]>()
  private readonly made = new Map<string, Entry>()
  private readonly accepted = new Map<string, Entry>()
  /** `NAME/KEY` for each `apply`. */
  private readonly appliers = new Set<string>()
  private readonly successes = new Set<string>()
  /** The moves whose source has synced that it gave the volumes up. */
  private readonly released = new Set<unknown>()
  private readonly closed = new Set<string>()
  private readonly pruned = new Set<string>()
  private readonly copies = new Map<string, Map<Process, string>>()
  private readonly starts = new Map<string, number>()
  private readonly tokens = new Map<string, { token: number; decision: string }>()
  /** The accepted decisions whose `afterUnload` has yet to start, by machine. */
  readonly owedHooks = new Map<string, Set<string>>()
  readonly devices = new Map<string, DeviceInvariants>()

  readonly sweeps: SweepInvariants
  private readonly ofLogs: LogInvariants

  constructor(private readonly world: World) {
    this.sweeps = new SweepInvariants(world)
    this.ofLogs = new LogInvariants(world)
  }

  watch(machine: Machine): void {
    this.logs.set(machine.name, [])
    this.leaves.set(machine.name, [])
    this.owedHooks.set(machine.name, new Set())
    this.devices.set(machine.name, new DeviceInvariants(this.world, machine))
    machine.disk.onSynced = (changes) => this.synced(machine, changes)
    machine.runtime.onStart = (process) => this.started(machine, process)
    machine.runtime.onExit = (process, exit) => this.exited(machine, process, exit)
  }

  uidOf({ launch }: Process): string | undefined {
    return this.made.get(launch.env.BERTH_DECISION)?.uid
  }

  /** Whether a run of that revision has really exited with 0. */
  hasSucceeded(uid: string, revision: string | undefined): boolean {
    return this.successes.has(`${uid}/${revision}`)
  }

  private synced(machine: Machine, changes: Change[]): void {
    const { name } = machine
    const leaves = this.leaves.get(name) as string[]
    for (const [key, line] of changes) {
      if (!line || !key.startsWith('log/') || this.tampered.has(name)) continue
      const entry: Entry = JSON.parse(Buffer.from(line.buffer, line.byteOffset, line.length).toString())
      const leaf = hash('sha256', Buffer.concat([Buffer.of(0), line]), 'hex')
      if (leaves[entry.index] === leaf) continue
      if (entry.index !== leaves.length || entry.prev !== (leaves.at(-1) ?? '0'.repeat(64))) {
        this.world.fail(`the chain of ${name} breaks at entry ${entry.index}`)
      }
      leaves.push(leaf)
      this.logs.get(name)?.push(entry)
      this.logged(machine, entry)
      this.devices.get(name)?.logged(entry)
      this.ofLogs.logged(machine, entry, this.logs.get(name) ?? [])
      this.sweeps.logged(entry)
      this.world.logged(name, entry, leaf)
    }
    if (!this.tampered.has(name)) this.ofLogs.synced(machine, changes)
  }

  private logged({ name, nodeFile }: Machine, entry: Entry): void {
    const { type, decision = '', workload } = entry
    if (type === 'log.forked' && this.tampered.size === 0) this.world.fail(`${name} took an honest log for a fork`)
    if (type === 'workload.pruned') this.pruned.add(entry.uid)
    if (this.pruned.has(entry.uid) && ['workload.applied', 'decision.made', 'place.accepted'].includes(type))
      this.world.fail(`${name} logs ${type} for a workload that has been pruned`, workload)
    if (type === 'decision.made') this.made.set(decision, entry)
    if (type === 'workload.applied' && entry.change === 'apply') this.appliers.add(`${workload}/${entry.actor?.id}`)
    if (type === 'place.accepted') {
      if (this.accepted.has(`${name}/${decision}`)) this.world.fail(`${name} accepted ${decision} twice`, workload)
      this.accepted.set(`${name}/${decision}`, entry)
      const owed = this.owedHooks.get(name)
      if (nodeFile.hooks.afterUnload) owed?.add(decision)
    }
    if (type === 'volume.released') this.released.add(entry.move)
    if (type === 'volume.taken' && !this.released.has(entry.move)) {
      const source = this.world.machines.find((machine) => machine.name === entry.from)
      if (!source?.destroyed) this.world.fail(`${name} took ${entry.volumes} before ${entry.from} gave it up`)
    }
    if (!type.startsWith('decision.')) return
    if (this.closed.has(`${name}/${decision}`))
      this.world.fail(`${name} reopened the closed decision ${decision}`, workload)
    if (['decision.refused', 'decision.unloaded', 'decision.ended'].includes(type))
      this.closed.add(`${name}/${decision}`)
  }

  private started(machine: Machine, process: Process): void {
    const { world } = this
    const { env, hook, id } = process.launch
    const { BERTH_WORKLOAD: workload, BERTH_DECISION: decision } = env
    const fail = (why: string) => world.fail(why, workload)
    world.note(machine.name, `${hook ? `the hook ${id.slice(25)} of ` : ''}${describe(process)} starts`, workload)
    const made = this.made.get(decision)
    if (made?.nodeId !== machine.identity.id)
      fail(`${describe(process)} started with no decision in a controller's log`)
    if (!this.accepted.has(`${machine.name}/${decision}`) && !this.tampered.has(machine.name)) {
      fail(`${describe(process)} started with no entry in its host's log`)
    }
    this.devices.get(machine.name)?.started(process)
    if (hook) {
      this.hookStarted(machine, process)
      return
    }
    this.history.push({ machine: machine.name, process, atMs: world.nowMs })
    const terms: Terms = JSON.parse(env.SIM_TERMS)
    const slot = `${made?.uid}/${env.BERTH_SLOT}`
    const copies = (this.copies.get(slot) ?? new Map()).set(process, machine.name)
    this.copies.set(slot, copies)
    if (copies.size > 1) world.reach('second copy under replace')
    if (copies.size > 1 && terms.onLost !== 'replace') {
      fail(
        `slot ${env.BERTH_SLOT} of ${workload} (onLost: ${terms.onLost}) runs on ${[...copies.values()].join(' and ')}`,
      )
    }
    if (terms.job) {
      const count = (key: string) => this.starts.set(key, (this.starts.get(key) ?? 0) + 1).get(key) as number
      const restarts = (this.restarts.get(made?.uid as string) ?? 0) + this.sweeps.restartsOf(made?.uid, env.BERTH_SLOT)
      const tries = (terms.retries + 1) * (1 + restarts)
      this.sweeps.started(process, made?.uid, terms.parallel)
      if (count(decision) > 1) fail(`${describe(process)} started twice`)
      if (terms.onLost === 'wait' && count(slot) > tries)
        fail(`slot ${env.BERTH_SLOT} of the job ${workload} started more than ${tries} times`)
    }
    if (terms.onLost === 'fence') {
      const [token, last] = [Number(env.BERTH_FENCING_TOKEN), this.tokens.get(slot)]
      if (!(token > (last?.token ?? 0) || (token === last?.token && last.decision === decision))) {
        fail(`${describe(process)} has the fencing token ${token}, after ${last?.token}`)
      }
      this.tokens.set(slot, { token, decision })
    }
    this.checkCapacity(machine, fail)
    this.checkAuthor(machine, process, fail)
    this.writeVolumes(machine, process)
  }

  /** A process writes as it starts and as it ends. Of two copies that are both written, one then lacks a write. */
  private writeVolumes({ name, volumes }: Machine, process: Process): void {
    for (const volume of Object.keys(process.launch.volumes)) {
      const copy = volumes.open(volume)
      if (copy.writes < copy.data.writes) {
        this.world.fail(`${describe(process)} writes to a copy of ${volume} on ${name} that lacks another's writes`)
      }
      copy.writes = ++copy.data.writes
    }
  }

  private hookStarted({ name, runtime }: Machine, process: Process): void {
    const { id, env } = process.launch
    // Those of its devices run side by side.
    const isBeside = ({ launch }: Process) => env.BERTH_DEVICE && launch.env.BERTH_DEVICE
    const others = [...runtime.running].filter((other) => other !== process && !isBeside(other))
    if (id.endsWith('.after')) this.owedHooks.get(name)?.delete(env.BERTH_DECISION)
    if (others.some(({ launch }) => launch.env.BERTH_DECISION === env.BERTH_DECISION)) {
      this.world.fail(`a hook of ${describe(process)} started while it or its other hook ran`, env.BERTH_WORKLOAD)
    }
  }

  /** Whoever changed it last, a process is of someone who applied it, whom its host allows, and within their scope. */
  private checkAuthor({ name, nodeFile }: Machine, { launch }: Process, fail: (why: string) => void): void {
    const entry = this.accepted.get(`${name}/${launch.env.BERTH_DECISION}`)
    if (!entry || this.tampered.size > 0) return
    const { id, node, scope = '' } = entry.author as { id: string; node: string; scope?: string }
    if (!this.appliers.has(`${entry.workload}/${id}`))
      fail(`${node} is the author of ${entry.workload}, and never applied it`)
    const { signers = [id] } = nodeFile.allow
    if (!signers.includes(id) && !signers.includes(node)) fail(`${name} runs a spec by ${node}, whom it does not allow`)
    const foreign = Object.keys(launch.volumes).find((volume) => !volume.startsWith(scope))
    if (foreign) fail(`${entry.workload} has the volume ${foreign}, outside the scope of ${node}`)
    if (!launch.image && !(launch.scope ?? '').startsWith(scope) && Object.keys(launch.volumes).length === 0)
      fail(`${entry.workload} does not run as the user of ${scope}`)
  }

  private checkCapacity({ name, runtime, nodeFile }: Machine, fail: (why: string) => void): void {
    const launches = [...runtime.running].flatMap(({ launch }) => (launch.hook ? [] : [launch]))
    const memory = launches.reduce((sum, { memoryBytes = 0 }) => sum + memoryBytes, 0)
    if (memory > parseBytes(nodeFile.capacity.memory ?? '4Gi')) fail(`${name} is overcommitted`)
    const held = launches.flatMap(({ env, ports }) => [
      ...(env.BERTH_DEVICE_GPU?.split(',') ?? []),
      ...ports.map(({ port }) => port),
    ])
    if (new Set(held).size < held.length) fail(`${name} has granted a device or a port twice`)
  }

  private exited(machine: Machine, process: Process, exit: Exit): void {
    const { name } = machine
    const { env, hook } = process.launch
    this.copies.get(`${this.uidOf(process)}/${env.BERTH_SLOT}`)?.delete(process)
    if (!hook) this.writeVolumes(machine, process)
    if (!hook && exit.code === 0) this.successes.add(`${this.uidOf(process)}/${env.REVISION}`)
    if (!hook) this.world.note(name, `${describe(process)} ends: ${exit.reason} ${exit.code ?? ''}`, env.BERTH_WORKLOAD)
  }
}

export function describe({ launch: { env } }: Process): string {
  return `${env.BERTH_WORKLOAD}[${env.BERTH_SLOT}] ${env.BERTH_DECISION.slice(0, 6)}`
}
