import { isCosigned, isSignedHead } from '../../audit/checkpoint.ts'
import { timing } from '../../model/limits.ts'
import { isWitness, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import { within } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { Task } from '../../util/task.ts'
import { TimeSlicer } from '../../util/time-slicer.ts'
import { totalBytes } from '../../wire/compression.ts'
import type { Head } from '../../wire/heads.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import { type Witnessed, witness } from '../../wire/witnessing.ts'
import type { Caller } from '../caller.ts'
import type { Links } from '../links.ts'
import { PageSizer } from '../page-sizer.ts'
import type { Presence } from '../presence.ts'
import type { Replication } from '../replication.ts'
import type { Roster } from '../roster.ts'
import type { Checkpoints } from './checkpoints.ts'
import type { Forks } from './forks.ts'
import { type LogPage, logPage } from './log-pages.ts'
import { OfferedSizes } from './offered-sizes.ts'

const backoff = { firstMs: 1000, capMs: 30_000 }
const longestYieldMs = 30_000
/** For how long a head counts as current after the log has grown past it. A busy log always has. */
const currentForMs = 5000

type Page = Partial<LogPage> & { lines: Uint8Array[]; offset?: number; hashes?: string[]; next: number }

interface PublisherParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  roster: Roster
  presence: Pick<Presence, 'changed' | 'isWritable'>
  checkpoints: Checkpoints
  forks: Pick<Forks, 'reportOwn'>
  links: Pick<Links, 'quality' | 'up'>
  replication: Pick<Replication, 'isCatchingUp'>
}

/** Sends this node's new entries to the witnesses, a few seconds' worth in one message. */
export class Publisher {
  /** What each witness last said that it holds. The cosignatures have not been checked. */
  readonly confirmed = new Map<NodeId, Witnessed | undefined>()
  readonly offered: OfferedSizes
  /** The witnesses that cannot go on, since what they lack is pruned, and why. A new link has them asked again. */
  readonly stranded = new Map<NodeId, 'release' | 'checkpoint'>()
  private readonly tasks = new LazyMap<NodeId, Task>(
    (node) => new Task(this.env, 'witnessing', () => this.update(node), backoff),
  )
  /** The rest of each witness's last answer, while that can be relied on. Without it, the witness is asked first. */
  private readonly answers = new Map<NodeId, { takesCompressed: boolean; begun: number; catchingUp: boolean }>()
  private readonly yieldingSinceMs = new Map<NodeId, number>()
  /** The witnesses that are to be called even if they lack nothing, so that they renew their cosignatures. */
  private readonly due = new Set<NodeId>()
  private readonly sizer: PageSizer
  private readonly slicer: TimeSlicer
  private scheduled = false

  constructor(
    private readonly env: Environment,
    private readonly parts: PublisherParts,
    private readonly caller: Caller,
  ) {
    this.sizer = new PageSizer(env.clock, parts.links)
    this.slicer = new TimeSlicer(env.clock)
    this.offered = new OfferedSizes(parts.store)
    parts.links.up.on((node) => {
      this.answers.delete(node)
      if (this.stranded.delete(node)) this.schedule()
    })
    parts.store.log.grew.on(() => this.schedule())
    parts.presence.changed.on((node) => this.isBehind(node) && this.schedule())
    this.renewLater()
  }

  /** Asks the witnesses now, and waits a moment for them. */
  async publish(waitMs: number = timing.hostAnswerMs): Promise<void> {
    await within(this.env.clock, waitMs, Promise.all(this.renew()))
  }

  private renew(): Promise<void>[] {
    const reached = this.parts.roster.witnesses.filter(({ id }) => this.canWitness(id))
    for (const { id } of reached) this.due.add(id)
    return reached.map(({ id }) => this.tasks.of(id).wake())
  }

  private renewLater(): void {
    this.env.clock.after(timing.renewalMs, () => {
      this.renew()
      this.renewLater()
    })
  }

  /** How many entries the witness has cosigned, as far as this run of the daemon has heard. */
  witnessedSize(node: NodeId): number {
    const { id, messageSigner } = this.parts
    const held = this.confirmed.get(node)
    if (!held || this.stranded.has(node)) return 0
    const checkpoint = { mesh: messageSigner.mesh, node: id, head: held.head, cosignatures: [] }
    return isCosigned(messageSigner.identity.verify, checkpoint, { ...held.cosignature, witness: node })
      ? held.head.size
      : 0
  }

  private schedule(): void {
    if (this.scheduled) return
    this.scheduled = true
    this.env.clock.after(timing.witnessMs, () => {
      this.scheduled = false
      for (const { id } of this.parts.roster.witnesses) if (this.isBehind(id)) void this.tasks.of(id).wake()
    })
  }

  /** Whether it is a witness that lacks entries, and could take them now. */
  private isBehind(node: NodeId): boolean {
    return this.canWitness(node) && (this.confirmed.get(node)?.head.size ?? 0) < this.parts.store.log.size
  }

  private canWitness(node: NodeId): boolean {
    const { id, roster, presence } = this.parts
    const member = roster.member(node)
    if (!member || !isWitness(member) || node === id || this.stranded.has(node)) return false
    return roster.self !== undefined && presence.isWritable(node)
  }

  private async update(node: NodeId): Promise<void> {
    const { size } = this.parts.store.log
    const sinceMs = this.env.clock.now()
    if (this.due.delete(node) && this.canWitness(node) && !this.isBehind(node))
      await this.send(node, size, size, sinceMs)
    for (let first = true; this.isBehind(node); first = false) {
      const held = this.confirmed.get(node)?.head.size ?? 0
      if (held >= size && !first) return
      if (this.yields(node)) {
        this.answers.delete(node)
        return this.schedule()
      }
      const before = this.answers.get(node)
      const now = await this.send(node, before ? held : size, size, sinceMs)
      if (
        before &&
        !first &&
        this.isBehind(node) &&
        now <= held &&
        (this.answers.get(node)?.begun ?? 0) <= before.begun
      ) {
        throw new BerthError('conflict', 'the witness takes no entries')
      }
    }
  }

  /** Logs wait while either side catches up on records. A page still goes now and then, so they never wait for good. */
  private yields(node: NodeId): boolean {
    const answer = this.answers.get(node)
    if (!answer) return false
    const now = this.env.clock.now()
    const sinceMs = this.yieldingSinceMs.get(node) ?? now
    const yields = (answer.catchingUp || this.parts.replication.isCatchingUp) && now - sinceMs < longestYieldMs
    if (yields) this.yieldingSinceMs.set(node, sinceMs)
    else this.yieldingSinceMs.delete(node)
    return yields
  }

  /**
   * Sends a page of the entries from `from` to `to`, or with none only asks. The log ended at `to` at `sinceMs`. Returns
   * how many entries the witness then holds.
   */
  private async send(node: NodeId, from: number, to: number, sinceMs: number): Promise<number> {
    const { checkpoints, messageSigner, forks, id } = this.parts
    const request = await this.slicer.run(() => this.requestFor(node, from, to))
    const { base, head } = request
    if (head.size > base.size) await this.offered.note(node, [base.size, head.size])
    const isRecent = head.size === to && this.env.clock.now() - sinceMs < currentForMs
    const current = head.size === this.parts.store.log.size || isRecent
    // If the call fails, the page may still have arrived.
    this.answers.delete(node)
    const { body } = await this.sizer.timed(
      node,
      () => this.caller.call(node, witness, { ...request, current }),
      () => request.compressed?.length ?? totalBytes(request.lines),
    )
    const { held } = body
    if (held && !(held.head.size === head.size && held.head.root === head.root)) {
      if (!isSignedHead(messageSigner.identity.verify, messageSigner.mesh, id, held.head)) {
        throw new BerthError('forged', 'the witness holds a checkpoint that this node did not sign')
      }
      if (checkpoints.contradicts(held.head)) {
        forks.reportOwn({ before: held.head })
        return held.head.size
      }
    }
    this.confirmed.set(node, held)
    const { takesCompressed = false, begun = 0, catchingUp = false } = body
    this.answers.set(node, { takesCompressed, begun, catchingUp })
    const size = held?.head.size ?? 0
    const { tree } = this.parts.store.log
    if (size < tree.first && !body.takesHashes) this.stranded.set(node, 'release')
    else if (!tree.reaches(size)) this.stranded.set(node, 'checkpoint')
    await this.offered.note(node, [size])
    return size
  }

  /** If a pruning has come in between, it only asks. */
  private requestFor(node: NodeId, from: number, to: number): Omit<Page, 'next'> & { base: Head; head: Head } {
    const { checkpoints, store } = this.parts
    const { tree } = store.log
    if (from >= tree.first) {
      const { next, ...page } = this.pageFor(node, from, to)
      return { base: checkpoints.at(from), ...page, head: checkpoints.at(next) }
    }
    if (from < to && tree.reaches(from)) {
      return {
        base: checkpoints.at(from),
        lines: [],
        hashes: tree.hashesUpToFirst(from),
        head: checkpoints.at(tree.first),
      }
    }
    return { base: checkpoints.latest(), lines: [], head: checkpoints.latest() }
  }

  private pageFor(node: NodeId, from: number, to: number): Page {
    const { tree } = this.parts.store.log
    const bytes = this.sizer.bytesFor(node)
    const answer = this.answers.get(node)
    if (from < to && answer?.takesCompressed) {
      return {
        ...logPage(tree, { from, to, offset: answer.begun }, bytes),
        lines: [],
        offset: answer.begun || undefined,
      }
    }
    const lines = tree.page(from, to, bytes)
    return { lines, next: from + lines.length }
  }
}
