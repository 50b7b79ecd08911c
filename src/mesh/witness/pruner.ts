import { limits } from '../../model/limits.ts'
import { isWitness, type NodeId } from '../../model/node.ts'
import type { Pruned, Retention } from '../../model/retention.ts'
import { type Packer, syncedStep } from '../../store/packer.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { KeptHashes, StoredTree } from '../../store/tree.ts'
import type { Cancel } from '../../util/clock.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { Mutex } from '../../util/mutex.ts'
import { TimeSlicer } from '../../util/time-slicer.ts'
import type { Mirrors } from './mirrors.ts'
import { OldEntries } from './old-entries.ts'
import { type Limit, type PruneLimitParts, releaseLimit, witnessLimits } from './prune-limit.ts'
import type { ReadHolds } from './read-holds.ts'

/** A node looks for old entries sixteen times in its `retain.log`, within these bounds. */
const pauseMs = { least: 5000, most: 3_600_000, heldBack: 30_000 }
/** Time for its links to come up, and for its witnesses to say what they hold. */
const firstPauseMs = 10_000
/** How long a pruning that a user asks for waits for the witnesses to take what they lack. */
const witnessWaitMs = 15_000

interface PrunerParts extends PruneLimitParts {
  mirrors: Pick<Mirrors, 'allTrees'>
  readHolds: ReadHolds
  packer: Pick<Packer, 'pack'>
}

export interface PruneOptions {
  beforeMs: number
  /** Drops own entries that no witness holds, too. */
  unwitnessed?: boolean
  user?: string
}

/** What a pruning would drop of one log. */
interface Cut {
  node: NodeId
  tree: StoredTree
  /** The log's first index when this was planned. */
  from: number
  to: number
  firstOrdinary: number
  earlierSpans: number
}

/** Removes old entries, own and mirrored. One commit moves the starts and logs that, and the rows go afterwards. */
export class Pruner {
  /** Why the last pruning by `retain.log` left old entries. */
  heldBack: Pruned['heldBack']
  private readonly turns = new Mutex()
  private readonly old: OldEntries
  private readonly slicer: TimeSlicer
  private cancel?: Cancel

  constructor(
    private readonly env: Environment,
    private readonly parts: PrunerParts,
    readonly retention: () => Retention,
  ) {
    this.old = new OldEntries(env.clock)
    this.slicer = new TimeSlicer(env.clock)
  }

  start(): void {
    // A crash may have come between a pruning and the removal of its rows.
    if (this.retention().logMs !== undefined || this.parts.store.table('meta').get('pruned'))
      this.schedule(firstPauseMs)
  }

  /** The setting may have changed. */
  reconsider(): void {
    this.schedule(0)
  }

  /** Prunes once, and resolves when the space is free. It does not wait for an export that is being read. */
  async prune(options: PruneOptions): Promise<Pruned> {
    const { publisher, packer } = this.parts
    if (options.beforeMs > this.env.clock.wall() + pauseMs.least) {
      throw new BerthError('invalid', 'that time is still to come. Give one that has passed, such as 90d or 2026-01-01')
    }
    await publisher.publish(witnessWaitMs)
    const unwitnessed = options.unwitnessed || this.retention().unwitnessed
    const pruned = await this.turns.run(async () => {
      const result = await this.cut({ ...options, unwitnessed })
      await this.sweep(() => Number.POSITIVE_INFINITY)
      return result
    })
    if (pruned.logs.length > 0) await packer.pack()
    return pruned
  }

  private schedule(ms: number): void {
    this.cancel?.()
    this.cancel = this.env.clock.after(ms, () =>
      inBackground(this.env, 'pruning the log', () => this.turns.run(() => this.bySetting())),
    )
  }

  private async bySetting(): Promise<void> {
    const { store, roster, readHolds } = this.parts
    const { logMs, unwitnessed } = this.retention()
    let isUnfinished = true
    try {
      if (store.failure || store.shortage || !roster.self) return
      const beforeMs = logMs && this.env.clock.wall() - logMs
      this.heldBack = beforeMs === undefined ? undefined : (await this.cut({ beforeMs, unwitnessed })).heldBack
      isUnfinished = (await this.sweep((node) => readHolds.lowest(node))) || this.heldBack !== undefined
    } finally {
      const most = isUnfinished ? pauseMs.heldBack : pauseMs.most
      if (logMs || isUnfinished) this.schedule(Math.min(most, Math.max(pauseMs.least, (logMs ?? 0) / 16)))
    }
  }

  private async cut({ beforeMs, unwitnessed = false, user }: PruneOptions): Promise<Pruned> {
    const { id, store, roster } = this.parts
    await store.synced()
    const logs = await this.logs()
    const wanted: Cut[] = []
    for (const [node, tree] of logs) {
      const from = tree.first
      const part = await this.old.find(tree, node === id ? store.log.size : tree.size, beforeMs)
      wanted.push({ ...part, node, tree, from, earlierSpans: await this.old.earlierSpans(tree, part, beforeMs) })
    }
    // Read in slices, so that the commit finds them ready unless a witness has moved meanwhile.
    const early = this.allowed(wanted, unwitnessed).cuts.find(({ node }) => node === id)
    const hashes: KeptHashes = {}
    if (early) await this.slicer.map(this.sizesToKeep(early), (size) => early.tree.collect(size, early.to, hashes))
    const { cuts, limit } = this.allowed(wanted, unwitnessed)
    const heldBack = limit && { why: limit.why, remedy: limit.remedy }
    // Each pruning is an entry, so one that dropped only such entries would give the next its cause, for ever.
    if (!cuts.some(dropsOrdinaryEntries)) return { logs: [], heldBack }
    const dropped = cuts.map(({ node, tree, from, to, earlierSpans }) => {
      const earlier = tree.earlier.slice(0, earlierSpans).reduce((sum, [begin, end]) => sum + end - begin, 0)
      return { node: roster.nameOf(node), nodeId: node, first: to, entries: to - from + earlier }
    })
    const about = { actor: roster.actor(id, user), before: new Date(beforeMs).toISOString() }
    await syncedStep(store, () =>
      store.commit((tx) => {
        store.raiseFormat(tx)
        store.table<boolean>('meta').put(tx, 'pruned', true)
        const own = cuts.find(({ node }) => node === id)
        for (const cut of cuts) if (cut !== own) pruneMirror(tx, cut)
        // The entries that told where the mirrors start may be among those that go.
        const named = own
          ? logs.filter(([, tree]) => tree.first > 0)
          : cuts.map(({ node, tree }) => [node, tree] as const)
        const mirrors = named.flatMap(([node, { first }]) =>
          node === id ? [] : { node: roster.nameOf(node), nodeId: node, first },
        )
        if (mirrors.length > 0) tx.log({ type: 'log.pruned', ...about, logs: mirrors })
        if (!own) return
        const kept = own.to === early?.to ? hashes : {}
        for (const size of this.sizesToKeep(own)) own.tree.collect(size, own.to, kept)
        const names = { node: roster.nameOf(id), nodeId: id }
        store.log.prune(tx, own.to, kept, { ...about, ...names, unwitnessed: unwitnessed || undefined })
      }),
    )
    return { logs: dropped, heldBack }
  }

  /** Those that may be made now, and what holds back any that matters. */
  private allowed(wanted: Cut[], unwitnessed: boolean): { cuts: Cut[]; limit?: Limit } {
    const { id } = this.parts
    const ofRelease = releaseLimit(this.parts)
    if (ofRelease) return { cuts: [], limit: wanted.some(dropsOrdinaryEntries) ? ofRelease : undefined }
    const limit = lowest(witnessLimits(this.parts, unwitnessed), ({ size }) => [size])
    const own = wanted.find(({ node }) => node === id)
    const cuts = wanted
      .map((cut) => (cut === own && limit ? { ...cut, to: Math.min(cut.to, limit.size) } : cut))
      // A mirror whose node has skipped entries meanwhile is left for the next time.
      .filter(({ tree, from, to, earlierSpans }) => tree.first === from && (to > from || earlierSpans > 0))
    return { cuts, limit: own && limit && limit.size < own.to && dropsOrdinaryEntries(own) ? limit : undefined }
  }

  /** Of each checkpoint in the pruned part that a witness may hold. */
  private sizesToKeep({ tree, to }: Cut): number[] {
    const { roster, publisher } = this.parts
    const sizes = roster.members.filter(isWitness).flatMap(({ id }) => publisher.offered.of(id) ?? [])
    return [...new Set(sizes)].filter((size) => size < to && tree.reaches(size)).slice(0, limits.keptCheckpoints)
  }

  /** Removes the rows of pruned entries, up to `before` in each log. Returns whether any are left. */
  private async sweep(before: (node: NodeId) => number): Promise<boolean> {
    const { store } = this.parts
    let isLeft = false
    for (const [node, tree] of await this.logs()) {
      while (tree.canSweep(before(node))) {
        await syncedStep(store, () => {
          const lines = store.commit((tx) => tree.sweep(tx, before(node)))
          store.unpacked += lines
        })
      }
      isLeft ||= tree.canSweep(Number.POSITIVE_INFINITY)
    }
    return isLeft
  }

  private async logs(): Promise<[NodeId, StoredTree][]> {
    const { id, store, mirrors } = this.parts
    return [[id, store.log.tree], ...(await mirrors.allTrees())]
  }
}

function dropsOrdinaryEntries({ to, firstOrdinary, earlierSpans }: Cut): boolean {
  return firstOrdinary < to || earlierSpans > 0
}

function pruneMirror(tx: Transaction, { tree, from, to, earlierSpans }: Cut): void {
  if (to > from) tree.prune(tx, to)
  else tree.dropEarlier(tx, earlierSpans)
}
