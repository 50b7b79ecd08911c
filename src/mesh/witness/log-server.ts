import type { LogStart } from '../../audit/log-start.ts'
import { isTrusted, isWitness, type Member, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { StoredTree } from '../../store/tree.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Head } from '../../wire/heads.ts'
import type { Method } from '../../wire/methods.ts'
import {
  type Entries,
  type EntriesRequest,
  getCheckpoint,
  listWitnessed,
  readEntries,
  type Witnessed,
} from '../../wire/witnessing.ts'
import type { Server } from '../server.ts'
import type { Checkpoints } from './checkpoints.ts'
import { logPage } from './log-pages.ts'
import type { Mirrors } from './mirrors.ts'
import type { Publisher } from './publisher.ts'
import type { ReadHolds } from './read-holds.ts'

export interface LogServerParts {
  id: NodeId
  store: Store
  server: Server
  checkpoints: Checkpoints
  mirrors: Mirrors
  publisher: Publisher
  readHolds: ReadHolds
}

/** Gives out this node's log and its mirrors, for its own exports and for those of other nodes. */
export class LogServer {
  constructor(
    private readonly parts: LogServerParts,
    private readonly slicer: TimeSlicer,
  ) {
    const { server } = parts
    const serve = <Body, Answer>(
      method: Method<Body, Answer>,
      handle: (body: Body, from: Member) => Promise<Answer>,
    ): void =>
      server.serve(method, ({ from, body }) => {
        if (!readsLogs(from)) throw new BerthError('forbidden', 'a client with a scope may not read logs')
        return handle(body, from)
      })
    serve(listWitnessed, async (_, from) => ({ logs: await server.inTurn(from, () => this.mirrored()) }))
    serve(getCheckpoint, ({ publish }) => this.checkpoint(publish))
    serve(readEntries, async (excerpt) => this.excerpt(excerpt))
  }

  async checkpoint(publish: boolean): Promise<{ head: Head; start?: LogStart; prunedAt?: number }> {
    const { id, store, publisher, checkpoints } = this.parts
    // Taken first, so that the checkpoint covers the entry which accounts for it.
    const start = this.startOf(id, store.log.tree)
    await store.synced().catch(() => undefined)
    const head = checkpoints.latest()
    if (publish) await publisher.publish()
    return { head, start, prunedAt: store.log.prunedAt }
  }

  /** What this node has cosigned and synced of each log, and where its mirror starts. */
  async mirrored(): Promise<(Witnessed & { node: NodeId; start?: LogStart })[]> {
    const { store, mirrors } = this.parts
    const logs = await this.slicer.map(await mirrors.all(), ({ node, ...synced }) => {
      const tree = mirrors.tree(node)
      const start = tree && this.startOf(node, tree)
      const isPast = start && start.first > synced.head.size
      return { ...((isPast && mirrors.held(node)) || synced), node, start }
    })
    if (logs.some(({ start }) => start)) await store.synced()
    return logs
  }

  excerpt({ node, from, to, workload, bytes, offset = 0 }: EntriesRequest): Entries {
    const { id, store, mirrors } = this.parts
    const tree = node === id ? store.log.tree : mirrors.tree(node)
    if (!tree) return { lines: [], next: from }
    this.parts.readHolds.renew(node, tree, from)
    const end = Math.min(to, node === id ? store.log.size : tree.size)
    // Only a quick filter: the reader parses each line and checks the field itself.
    const field = `"workload":"${workload}"`
    const keep = (line: Uint8Array): boolean => workload === undefined || Buffer.from(line).includes(field)
    if (bytes !== undefined) return { lines: [], ...logPage(tree, { from, to: end, offset }, bytes, keep) }
    const page = tree.page(from, end)
    return { lines: page.filter(keep), next: from + page.length }
  }

  /** Nothing for a whole log. Either way, whoever is told has a while to read from there. */
  private startOf(node: NodeId, tree: StoredTree): LogStart | undefined {
    this.parts.readHolds.begin(node, tree)
    return tree.first > 0 ? { first: tree.first, hashes: tree.hashesUpToFirst(0) } : undefined
  }
}

export function readsLogs(member: Member): boolean {
  return isWitness(member) || isTrusted(member)
}
