import type { BerthNode } from '../../src/daemon/node.ts'
import { collect } from '../../src/requests/queries/listings.ts'
import { BerthError } from '../../src/util/errors.ts'
import type { Machine } from './machine.ts'
import { Releases } from './releases.ts'
import { specOf, type World } from './world.ts'

type Verb = 'restart' | 'promote' | 'rollback' | 'suspend' | 'resume' | 'cancel'
type Input = Record<string, unknown>

const author = { user: 'sim' }
/** One seed in so many also has an app that waits for its migration. */
const releasesEvery = 7

/** Applies, changes, deletes and re-creates workloads, on whichever peer or client is up, and remembers what was confirmed. */
export class User {
  /** For each uid, the highest generation that a machine confirmed, and which. */
  readonly applied: { uid: string; name: string; generation: number; on: Machine; storedOn: number }[] = []
  readonly deleted: { uid: string; name: string; on: Machine; storedOn: number }[] = []
  /** The names that the user has ever asked to delete. */
  readonly doomed = new Set<string>()
  private readonly shapes = new Map<string, Input>()
  private readonly restartVersions = new Set<string | undefined>()
  private readonly releases?: Releases
  private revision = 0
  private races = 0
  private stopped = false

  constructor(
    private readonly world: World,
    private readonly pace: number,
    /** Keeps to the default `lostAfter`, which a slow line must bear, and now and then applies a large spec. */
    private readonly onSlowLine = false,
  ) {
    const { dice } = world
    const all = ['service', 'service', 'replace', 'fence', 'fence', 'system', 'job', 'job', 'job', 'roaming', 'cron']
    for (let count = pace < 1 ? dice.int(2, 4) : dice.int(1, 2); this.shapes.size < count; ) {
      const kind = dice.pick(all)
      this.shapes.set(`${kind}${this.shapes.size}`, this.shape(kind))
    }
    if (world.seed % releasesEvery === 0 && !onSlowLine) this.releases = new Releases(world)
  }

  start(): void {
    const { dice, scheduler } = this.world
    const meanGapMs = this.pace * 2000
    const next = (ms: number) =>
      scheduler.after(ms, undefined, () => {
        if (this.stopped) return
        this.act()
        next(dice.between(0, 2 * meanGapMs))
      })
    for (const name of this.shapes.keys())
      scheduler.after(dice.between(0, 3000), undefined, () => this.on((machine) => this.apply(machine, name)))
    next(1000)
  }

  stop(): void {
    this.stopped = true
  }

  /** What an operator does once the trouble is over, so that the mesh can come to rest. Returns whether there was any. */
  tidy(machine: Machine): boolean {
    const node = machine.berth
    const { mesh, catalog, maintenance, changes } = node
    const chores: [string, () => Promise<unknown>][] = []
    for (const { name, destroyed, identity, node: other } of this.world.machines) {
      if (!mesh.roster.member(identity.id)) continue
      if (destroyed) chores.push([`node forget ${name}`, () => maintenance.forget(name, author)])
      else if (mesh.directory.settings(identity.id).cordoned)
        chores.push([`node uncordon ${name}`, () => maintenance.uncordon(name, author)])
      if (other?.host?.load().reason?.startsWith('halted'))
        chores.push([`node ready ${name}`, () => maintenance.ready(name, author)])
    }
    for (const name of this.shapes.keys()) {
      const workload = catalog.named(name)
      if (!workload || catalog.tombstone(workload.uid)) continue
      const { version, origin, template, previous } = workload
      const staged = previous && version.promoted < (template?.spec.update.stages?.length ?? 0)
      if (origin.scheduled && !version.suspended)
        chores.push([`suspend ${name}`, () => changes.change(name, { do: 'suspend' }, author)])
      else if (template?.spec.env?.HEALTH === 'bad')
        chores.push([`mend ${name}`, () => this.apply(machine, name, false)])
      else if (staged)
        chores.push([`promote ${name}`, () => changes.change(name, { do: 'promote', force: true }, author)])
    }
    const { releases } = this
    if (releases?.isStuck(machine)) chores.push(['mend the release', () => releases.apply(machine, false)])
    for (const [what, chore] of chores) this.ask(machine, what, undefined, chore)
    return chores.length > 0
  }

  /** The fields that are the same in each of a name's specs. Whatever the user goes on to do, all of it fits on the mesh. */
  private shape(kind: string): Input {
    const { dice, machines } = this.world
    const hosts = machines.filter(({ options }) => options.role !== 'client').map(({ name }) => name)
    const pinned = dice.chance(0.3)
      ? { nodes: [...new Set([dice.pick(hosts), dice.pick(hosts), dice.pick(hosts)])] }
      : {}
    const lostAfter = this.onSlowLine ? '10s' : dice.pick(['2s', '4s', '6s', '10s'])
    const common = { lostAfter, stopGrace: '3s', ...pinned, ...(dice.chance(0.25) && { image: 'app' }) }
    const plain = { deadline: '4s', parallel: dice.int(1, 2), ...(dice.chance(0.15) && { stages: ['zone=a'] }) }
    const update = this.world.seed % 20 === 1 ? { ...plain, ...this.shares() } : plain
    const checked = dice.chance(0.2) && { ports: { http: 'auto' }, health: { tcp: true, every: '2s' } }
    const service = { ...common, update, ...checked }
    const job = { ...common, kind: 'job', retries: dice.pick([0, 0, 1]), keepFor: '30s' }
    const hungry = { resources: dice.pick([{ memory: '3Gi' }, { memory: '1Gi' }, { gpu: 1 }]) }
    switch (kind) {
      case 'replace':
        return { ...service, onLost: 'replace', update: { ...update, order: dice.pick(['stop-first', 'start-first']) } }
      case 'fence':
        return { ...service, onLost: 'fence' }
      case 'system':
        return { ...service, kind: 'system', ...(dice.chance(0.5) && { selector: 'zone=a' }) }
      case 'job':
        return { ...job, ...hungry, replicas: dice.int(1, 3) }
      case 'roaming':
        return { ...job, onLost: 'replace' }
      case 'cron':
        return { ...job, schedule: '*/4 * * * * *', overlap: dice.pick(['skip', 'allow']), catchUp: '10s' }
      default:
        return { ...service, spread: 'zone' }
    }
  }

  /** An update as a fleet would have it. */
  private shares(): Input {
    const { dice } = this.world
    const stages = dice.pick([undefined, ['50%'], ['zone=a', '75%']])
    return { parallel: dice.pick(['25%', '60%']), maxFailures: dice.pick([0, 1, '50%']), stages }
  }

  private act(): void {
    const { dice, machines } = this.world
    const { releases } = this
    if (releases && dice.chance(0.35)) {
      this.on((machine) => this.ask(machine, 'applies a release', 'app', () => releases.apply(machine, true)))
      return
    }
    const name = dice.pick([...this.shapes.keys()])
    const { kind = 'service' } = this.shapes.get(name) as Input
    const host = dice.pick(machines).name
    const change = (what: Verb) => (machine: Machine) => this.change(machine, name, what)
    const maintain = (what: 'cordon' | 'uncordon' | 'drain' | 'ready') => (machine: Machine) =>
      this.ask(machine, `node ${what} ${host}`, undefined, ({ maintenance }) => maintenance[what](host, author))
    this.on(
      dice.weighted<(machine: Machine) => unknown>([
        [8, (machine) => this.apply(machine, name)],
        [3, (machine) => this.delete(machine, name)],
        [kind === 'job' ? 3 : 1, change('restart')],
        [0.4, () => this.race()],
        [0.5, change('suspend')],
        [1, change('resume')],
        [0.5, change(kind === 'job' ? 'cancel' : 'rollback')],
        [0.5, change('promote')],
        [0.7, maintain('drain')],
        [0.2, maintain('cordon')],
        [1.5, maintain('uncordon')],
        [1, maintain('ready')],
        [
          0.3,
          (machine) =>
            this.ask(machine, `label ${host}`, undefined, ({ maintenance }) =>
              maintenance.label(host, { zone: dice.pick(['a', 'b']) }, author),
            ),
        ],
        [
          0.5,
          (machine) =>
            this.ask(machine, 'looks', name, ({ queries, listings }) =>
              Promise.all([
                listings.instances({ finishedJobs: 1 }).then(collect),
                listings.workloads().then(collect),
                queries.explain(name),
              ]),
            ),
        ],
      ]),
    )
  }

  /** Two peers ask at the same moment for room that one host has only once. */
  private race(): void {
    const { dice, machines } = this.world
    const selector = `name=${dice.pick(machines.slice(0, 4)).name}`
    for (const on of machines.slice(0, 2).filter((machine) => this.isUsable(machine))) {
      const name = `race${++this.races}`
      const spec = specOf({ name, kind: 'job', selector, command: ['exit', '0', '500'], resources: { memory: '3Gi' } })
      void this.ask(on, `applies ${name}`, name, ({ changes }) => changes.apply([spec], author))
    }
  }

  private isUsable({ node, options, life }: Machine): boolean {
    return node !== undefined && options.role !== 'worker' && (life?.frozenUntilMs ?? 0) <= this.world.nowMs
  }

  private on(act: (machine: Machine) => unknown): void {
    const { dice, machines } = this.world
    const usable = machines.filter((machine) => this.isUsable(machine))
    if (usable.length > 0 && !this.stopped) act(dice.pick(usable))
  }

  private apply(on: Machine, name: string, mayBeBad = true): Promise<void> {
    const { dice } = this.world
    const usual = this.shapes.get(name) as Input
    // Slow stops and hooks can outlast the usual short deadline, and a mend would then be rolled back for ever.
    // So can a large spec that shares a slow line with its own replication.
    const deadline = this.onSlowLine ? '5m' : '1m'
    const shape = mayBeBad ? usual : { ...usual, update: { ...(usual.update as object), deadline } }
    const bad = mayBeBad && shape.kind !== 'job' && dice.chance(0.15)
    const serve = dice.pick([['serve', '1'], ['serve', '1'], ['serve', '1500'], ['stubborn']])
    const work = ['exit', dice.pick(['0', '0', '0', '1']), dice.pick(['1', '1', '800', '5000'])]
    const command = shape.kind === 'job' ? work : bad && !shape.health ? ['exit', '1', '10'] : serve
    // Often only the number of replicas changes.
    if (dice.chance(0.7)) this.revision++
    const replicas = shape.kind === undefined ? dice.int(1, 3) : undefined
    const large = this.onSlowLine && mayBeBad && dice.chance(0.15)
    const data = large && { DATA: Buffer.from(dice.bytes(dice.int(5000, 100_000))).toString('base64') }
    const spec = specOf({
      name,
      replicas,
      ...shape,
      command,
      env: { REVISION: String(this.revision), HEALTH: bad ? 'bad' : 'good', ...data },
    })
    return this.ask(
      on,
      `applies ${name}: ${replicas ?? ''} × ${command.join(' ')}${bad ? ' (bad)' : ''}${large ? ' (large)' : ''}`,
      name,
      async ({ changes }) => {
        const [applied] = await changes.apply([spec], author)
        this.applied.push({ ...applied, on })
      },
    )
  }

  private delete(on: Machine, name: string): Promise<void> {
    const force = this.world.dice.chance(0.25)
    this.doomed.add(name)
    return this.ask(on, `deletes ${name}${force ? ' by force' : ''}`, name, async ({ changes }) => {
      this.deleted.push({ ...(await changes.delete(name, { ...author, force })), on })
    })
  }

  private change(on: Machine, name: string, verb: Verb): Promise<void> {
    const { restarts } = this.world.invariants
    return this.ask(on, `${verb} ${name}`, name, async ({ changes, mesh, catalog }) => {
      const roundBefore = catalog.named(name)?.version.rewind?.round ?? 0
      // Counted for whichever workload has the name when the change is made, since the answer may never come.
      const stop = catalog.touched.on((_tx, uid) => {
        const { version, signer, hash, name: touched } = catalog.get(uid) ?? {}
        // To resume a schedule whose clock was set back is to ask for the same due times again.
        const rewinds = version?.change === 'resume' && (version.rewind?.round ?? 0) > roundBefore
        if (touched !== name || (version?.change !== 'restart' && !rewinds) || signer !== mesh.id) return
        // Each one grants tries, also if its generation is then lost with its machine and the next has the same number.
        if (!this.restartVersions.has(hash)) restarts.set(uid, (restarts.get(uid) ?? 0) + 1)
        this.restartVersions.add(hash)
      })
      await changes.change(name, { do: verb }, author).finally(stop)
    })
  }

  /** A refusal is a fair answer. Any other error is a bug. */
  private async ask(
    on: Machine,
    what: string,
    workload: string | undefined,
    request: (node: BerthNode) => Promise<unknown>,
  ): Promise<void> {
    this.world.note(on.name, `the user ${what}`, workload)
    try {
      await request(on.berth)
    } catch (error) {
      if (error instanceof BerthError) this.world.note(on.name, `refuses that: ${error.code}`, workload)
      else this.world.fail(`${on.name} failed at "${what}": ${(error as Error).stack}`)
    }
  }
}
