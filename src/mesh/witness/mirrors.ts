import { LRUCache } from 'lru-cache'
import { isSignedHead } from '../../audit/checkpoint.ts'
import { limits } from '../../model/limits.ts'
import { isTrusted, isWitness, type Member, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import type { Transaction } from '../../store/transaction.ts'
import type { StoredTree } from '../../store/tree.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { formatBytes } from '../../util/quantity.ts'
import { TimeSlicer } from '../../util/time-slicer.ts'
import { decompress, totalBytes } from '../../wire/compression.ts'
import type { Head } from '../../wire/heads.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import { linesSchema, type Witnessed, witness } from '../../wire/witnessing.ts'
import type { Replication } from '../replication.ts'
import type { Roster } from '../roster.ts'
import type { Server } from '../server.ts'
import { Cosigner } from './cosigner.ts'
import type { Forks } from './forks.ts'
import { continued } from './log-pages.ts'

const dayMs = 24 * 60 * 60_000
/** About what a line costs beside its own bytes: its key, and its part of the tree. */
const rowBytes = 128
/** What leaving out pruned lines counts as. It makes the witness write in its own log, and so must stay rare. */
const skipBytes = 1024 * 1024

interface Extension {
  base: Head
  lines: Uint8Array[]
  offset?: number
  cut?: boolean
  hashes?: string[]
  current?: boolean
  head: Head
}

interface MirrorsParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  roster: Roster
  forks: Pick<Forks, 'reportOther'>
  replication: Pick<Replication, 'isCatchingUp'>
}

/**
 * A witness's copies of the other nodes' logs. It cosigns a checkpoint only when the new entries, added to its copy,
 * give that root: the entries are the proof of consistency.
 */
export class Mirrors {
  private readonly table: Table<Witnessed>
  private readonly slicer: TimeSlicer
  private readonly cosigner: Cosigner
  /** For each member that is not trusted, when its rate limit is fully replenished. */
  private readonly paidAtMs = new Map<NodeId, number>()
  /** For each member, the beginning of the line that comes next. */
  private readonly begun = new LRUCache<NodeId, Uint8Array>({
    maxSize: limits.begunLineBytes,
    sizeCalculation: (line): number => line.length + rowBytes,
  })
  private readonly trees = new LazyMap<NodeId, StoredTree>((node) =>
    this.parts.store.mirror(node, this.held(node)?.head.size ?? 0),
  )

  constructor(
    private readonly env: Environment,
    private readonly parts: MirrorsParts,
    server: Server,
  ) {
    this.slicer = new TimeSlicer(env.clock)
    this.table = parts.store.table('witnessed')
    this.cosigner = new Cosigner(env.clock, parts.messageSigner)
    parts.roster.checkpointOf = (node) => this.held(node)?.head
    server.serve(witness, async ({ from, body }) => {
      const lines = body.compressed ? decompress(body.compressed, linesSchema) : body.lines
      const stored = this.extend(from, { ...body, lines })
      if (stored && body.current && lines.length === 0) this.cosigner.renew(from.id, stored, body.head)
      const held = stored && this.cosigner.latest(from.id, stored)
      // A cosignature is a promise to refuse any other history, so it must outlast a crash.
      await parts.store.synced()
      const begun = this.begun.get(from.id)?.length
      return {
        held,
        takesCompressed: true,
        takesHashes: true,
        begun,
        catchingUp: parts.replication.isCatchingUp || undefined,
      }
    })
  }

  held(node: NodeId): Witnessed | undefined {
    return this.table.get(node)
  }

  /** Only what is synced. */
  async all(): Promise<(Witnessed & { node: NodeId })[]> {
    return (await this.table.scan()).map(([node, held]) => ({ node, ...this.cosigner.latest(node, held) }))
  }

  tree(node: NodeId): StoredTree | undefined {
    return this.held(node) && this.trees.of(node)
  }

  /** Every mirror that is synced. Each is read from the disk the first time. */
  async allTrees(): Promise<[NodeId, StoredTree][]> {
    return this.slicer.map(await this.all(), ({ node }) => [node, this.trees.of(node)])
  }

  private extend(
    from: Member,
    { base, lines: pieces, offset = 0, cut, hashes, head, current }: Extension,
  ): Witnessed | undefined {
    const node = from.id
    const { id, roster, store } = this.parts
    if (!roster.self || !isWitness(roster.self) || node === id) {
      throw new BerthError('forbidden', 'only peers and auditors witness, and only the logs of others')
    }
    const held = this.held(node)
    if (held) for (const signed of [base, head]) this.compare(node, held.head, signed)
    if (base.size !== (held?.head.size ?? 0) || (pieces.length === 0 && !hashes)) return held
    store.requireRoom()
    if (hashes) return this.skip(from, hashes, head)
    const begun = offset === 0 ? new Uint8Array() : this.begun.get(node)
    if (begun?.length !== offset) return held
    this.begun.delete(node)
    const lines = continued(begun, pieces)
    if (!lines.every(isOneLine)) throw new BerthError('malformed', 'an entry is not one line, or is too long')
    if (cut) {
      // A copy, so that it does not keep the whole message in memory.
      this.begun.set(node, Uint8Array.from(lines[0] as Uint8Array))
      return held
    }
    this.checkSigned(node, head)
    this.spend(from, totalBytes(lines) + lines.length * rowBytes)
    return this.grow(node, head, current, (tx, tree) => {
      for (const line of lines) tree.append(tx, line)
    })
  }

  /** The hashes prove as well as the lines would that the log has grown from what this witness last cosigned. */
  private skip(from: Member, hashes: string[], head: Head): Witnessed {
    const { id, roster, store } = this.parts
    this.checkSigned(from.id, head)
    this.spend(from, skipBytes)
    this.begun.delete(from.id)
    return this.grow(from.id, head, false, (tx, tree) => {
      const reason = `entries ${tree.size} to ${head.size - 1} were pruned before this witness had them`
      store.raiseFormat(tx)
      tree.skip(tx, head.size, hashes)
      tx.log({
        type: 'log.pruned',
        actor: roster.actor(id),
        node: from.name,
        nodeId: from.id,
        first: head.size,
        reason,
      })
    })
  }

  /** Cosigns `head`, if `add` leads the mirror to it. */
  private grow(
    node: NodeId,
    head: Head,
    current: boolean | undefined,
    add: (tx: Transaction, tree: StoredTree) => void,
  ): Witnessed {
    const { store } = this.parts
    const held = this.held(node)
    const tree = this.trees.of(node)
    return store.commit((tx) => {
      add(tx, tree)
      if (head.size !== tree.size || head.root !== tree.root(tree.size)) {
        throw new BerthError('conflict', 'the entries do not lead to the checkpoint')
      }
      const next = {
        head,
        cosignature: this.cosigner.cosign(node, head, held, current),
      }
      this.table.put(tx, node, next)
      return next
    })
  }

  /** A mirror is as long as its log, so only its growth can be bounded. What is refused is sent again later. */
  private spend(member: Member, bytes: number): void {
    if (isTrusted(member)) return
    const { id, name } = member
    const now = this.env.clock.now()
    const owedMs = Math.max(0, (this.paidAtMs.get(id) ?? now) - now) + (dayMs * bytes) / limits.mirrorBytesPerDay
    if (owedMs <= dayMs) return void this.paidAtMs.set(id, now + owedMs)
    const most = formatBytes(limits.mirrorBytesPerDay)
    throw new BerthError('busy', `the log of ${name} grows by more than ${most} a day, and the rest has to wait`)
  }

  /** A checkpoint that is only shorter proves nothing, since it may have come late. Nor does one that is pruned here. */
  private compare(node: NodeId, before: Head, after: Head): void {
    if (after.size === 0 || after.size > before.size) return
    const tree = this.trees.of(node)
    if (!tree.reaches(after.size)) return
    const root = after.size === before.size ? before.root : tree.root(after.size)
    if (root === after.root) return
    this.checkSigned(node, after)
    this.parts.forks.reportOther({
      node,
      before,
      after,
      prefix: { root, proof: tree.consistency(after.size, before.size) },
    })
    throw new BerthError('forked', 'the sender has signed another log')
  }

  private checkSigned(node: NodeId, head: Head): void {
    const { identity, mesh } = this.parts.messageSigner
    if (!isSignedHead(identity.verify, mesh, node, head)) throw new BerthError('forged', 'the checkpoint is not signed')
  }
}

function isOneLine(line: Uint8Array): boolean {
  return line.length <= limits.entryBytes && !line.includes(0x0a) && !line.includes(0x0d)
}
