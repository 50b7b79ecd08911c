import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import type { Applied } from '../../src/model/views.ts'
import { quote } from '../../src/system/programs.ts'
import { type ErrorCode, hasCode, messageOf } from '../../src/util/errors.ts'
import type { Dice } from '../sim/random.ts'
import type { TestNode } from '../support/node.ts'
import { image } from '../support/podman-store.ts'
import { Tally } from '../support/tally.ts'

/** What the user asked for, and what it was told. Each name is created once, so it never has two workloads. */
export interface Work {
  name: string
  kind: 'job' | 'service' | 'system'
  onLost: 'wait' | 'replace' | 'fence'
  isContainer?: boolean
  /** For a job: the starts that a slot may have, and how each ends. */
  tries?: number
  exitCode?: number
  tally: Tally
  /** The highest generation that was confirmed. */
  generation: number
  deletion?: 'asked' | 'confirmed'
}

const mostServices = 6
/** Of each kind and `onLost`, the first is a container and then one in so many. A start costs far more than a process's. */
const containerEvery = { job: 8, service: 3 }
/** What a user may be told while the mesh is in trouble. */
export const excuses: ErrorCode[] = [
  'busy',
  'no-daemon',
  'no-answer',
  'outcome-unknown',
  'disk-failing',
  'not-found',
  'conflict',
]

/** Submits, changes and deletes workloads through any peer, and never waits for the mesh to be well. */
export class User {
  readonly works: Work[] = []
  /** Answers that no fault excuses. */
  readonly surprises: string[] = []
  readonly requests = { confirmed: 0, failed: 0 }
  private readonly open = new Set<Promise<void>>()

  constructor(
    private readonly dir: string,
    private readonly peers: TestNode[],
    private readonly note: (text: string) => void,
  ) {}

  /** One copy on every node, which nothing but the death of its supervisor may end. */
  anchor() {
    const work = this.add('system', 'wait')
    return this.create(this.peers[0], work, { command: work.tally.command('exec sleep 86400') })
  }

  /** Resolves once every request has had its answer. */
  async act(dice: Dice, forMs: number, signal: AbortSignal) {
    const finished = this.living('job')
    const actions = [
      [5, () => this.submitJob(dice)],
      [5, () => finished.length > 0 && this.delete(dice.pick(this.peers), finished.pop() as Work)],
      [2, () => this.createService(dice)],
      [2, () => this.changeService(dice)],
      [0.5, () => this.deleteAny(dice)],
    ] as const
    for (const endMs = performance.now() + forMs; performance.now() < endMs; ) {
      dice.weighted<() => unknown>(actions)()
      await delay(dice.int(0, 700), undefined, { signal })
    }
    for (const job of finished) this.delete(dice.pick(this.peers), job)
    await Promise.all(this.open)
  }

  /** Repeats the deletions that were not confirmed; with `all`, deletes everything. */
  async tidy(all: boolean) {
    const unwanted = this.works.filter(({ deletion }) => deletion === 'asked' || (all && !deletion))
    for (const work of unwanted) await this.delete(this.peers[0], work)
  }

  private living(kind: Work['kind']) {
    return this.works.filter((work) => work.kind === kind && !work.deletion)
  }

  private add(kind: Work['kind'], onLost: Work['onLost'], rest: Partial<Work> = {}) {
    const name = `${kind}-${onLost}-${this.works.length}`
    const earlier = this.works.filter((work) => work.kind === kind && work.onLost === onLost).length
    const isContainer = kind !== 'system' && earlier % containerEvery[kind] === 0
    const tally = new Tally(join(this.dir, name))
    const work: Work = { name, kind, onLost, isContainer, tally, generation: 0, ...rest }
    this.works.push(work)
    return work
  }

  private submitJob(dice: Dice) {
    const [retries, exitCode] = [dice.pick([0, 0, 1, 2]), dice.chance(0.2) ? 7 : 0]
    const work = this.add('job', dice.pick(['wait', 'wait', 'replace']), { tries: retries + 1, exitCode })
    const end = `echo $BERTH_SLOT >>${quote(work.tally.dir)}/ends; exit ${exitCode}`
    const command = work.tally.command(`echo working; sleep ${dice.pick([0, 0.2, 1, 4])}; ${end}`)
    this.create(dice.pick(this.peers), work, { command, retries, replicas: dice.pick([1, 1, 2, 3]) })
  }

  private createService(dice: Dice) {
    const services = this.living('service')
    if (services.length >= mostServices) return this.delete(dice.pick(this.peers), services[0])
    const count = this.works.filter(({ kind }) => kind === 'service').length
    const work = this.add('service', (['fence', 'wait', 'replace'] as const)[count % 3])
    const token = `echo $BERTH_SLOT $BERTH_FENCING_TOKEN >>${quote(work.tally.dir)}/tokens`
    const command = work.tally.command(`${dice.chance(0.5) ? "trap '' TERM; " : ''}${token}; echo up; exec sleep 86400`)
    const spec = { command, replicas: dice.int(1, 3), stopGrace: '1s', env: { VERSION: '0' } }
    return this.create(dice.pick(this.peers), work, spec)
  }

  private create(peer: TestNode, work: Work, rest: object) {
    const { name, kind, onLost, isContainer, tally } = work
    const container = isContainer && { image, mounts: [{ from: tally.dir, to: tally.dir, readOnly: false }] }
    return this.request(peer, `create ${name}`, () =>
      this.put(peer, work, { name, kind, onLost, lostAfter: '5s', ...container, ...rest }, 0),
    )
  }

  private changeService(dice: Dice) {
    const [work, peer] = [dice.pick(this.living('service')), dice.pick(this.peers)]
    const change = dice.chance(0.5) ? { replicas: dice.int(1, 3) } : { env: { VERSION: `${dice.word()}` } }
    if (!work) return
    this.request(peer, `change ${work.name} ${JSON.stringify(change)}`, async () => {
      const { spec, generation } = await peer.client.call('GET /v1/workloads/:name', { params: { name: work.name } })
      await this.put(peer, work, { ...spec, ...change }, generation)
    })
  }

  private async put(peer: TestNode, work: Work, spec: object, ifGeneration: number) {
    const applied = await peer.api<Applied>('PUT', `/v1/workloads/${work.name}?ifGeneration=${ifGeneration}`, spec)
    work.generation = Math.max(work.generation, applied.generation)
  }

  private deleteAny(dice: Dice) {
    const work = dice.pick([...this.living('service'), ...this.living('job').slice(-3)])
    if (work) this.delete(dice.pick(this.peers), work)
  }

  private delete(peer: TestNode, work: Work) {
    work.deletion ??= 'asked'
    return this.request(peer, `delete ${work.name}`, async () => {
      await peer.delete(work.name)
      work.deletion = 'confirmed'
    })
  }

  private request(peer: TestNode, what: string, send: () => Promise<void>) {
    this.note(`${what} on ${peer.name}`)
    const failed = (error: unknown) => {
      this.requests.failed++
      this.note(`${what} failed: ${messageOf(error)}`)
      if (!hasCode(error, ...excuses)) this.surprises.push(`${what} on ${peer.name} was answered: ${messageOf(error)}`)
    }
    const answered = send()
      .then(() => void this.requests.confirmed++, failed)
      .finally(() => this.open.delete(answered))
    this.open.add(answered)
    return answered
  }
}
