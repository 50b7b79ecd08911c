import { formatCheckpoint, hexToBase64 } from '../../audit/checkpoint.ts'
import { parseEntry } from '../../audit/entry.ts'
import type { Checkpoints } from '../../mesh/witness/checkpoints.ts'
import type { Exporter, Manifest } from '../../mesh/witness/exporter.ts'
import type { ReadHolds } from '../../mesh/witness/read-holds.ts'
import { isTrusted, mayUse, type NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { Excerpt } from '../../wire/witnessing.ts'
import type { Principal } from '../principal.ts'

export interface AuditQueriesComponents {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  checkpoints: Checkpoints
  exporter: Exporter
  readHolds: ReadHolds
  principal: Principal
  readSlicer: TimeSlicer
}

/**
 * What users read of the audit logs. A token or a Unix user with a scope has no log of its own. It gets those entries of
 * this node's that a client with its scope would have in its own: the changes to its workloads and secrets.
 */
export class AuditQueries {
  constructor(private readonly components: AuditQueriesComponents) {}

  manifest({ own, publish }: { own: boolean; publish: boolean }): Promise<Manifest> {
    return this.components.exporter.manifest({ own: own || this.isLimited, publish })
  }

  /** The lines of a node's log, in pages, as `source` holds them. */
  read(source: NodeId, excerpt: Excerpt, signal: AbortSignal): AsyncIterable<Uint8Array[]> {
    const { id, exporter, principal } = this.components
    if (!this.isLimited) return exporter.read(source, excerpt, signal)
    if (source !== id || excerpt.node !== id || excerpt.workload === undefined) {
      const remedy = 'See "berth audit log" for what is within it, or ask on a peer'
      throw new BerthError('forbidden', `${principal.name} has a scope, and may not read whole logs. ${remedy}`)
    }
    return this.visiblePages(exporter.read(source, excerpt, signal))
  }

  prove(index: number): Promise<string> {
    const { store, exporter, principal } = this.components
    if (this.isLimited && index < store.log.size && !this.isInScope(store.log.tree.line(index))) {
      throw new BerthError(
        'forbidden',
        `entry ${index} is outside the scope of ${principal.name}. See: berth audit log`,
      )
    }
    return exporter.prove(index)
  }

  /** This node's entries, a page at a time. */
  async *ownLog(follow: boolean, signal: AbortSignal): AsyncGenerator<Uint8Array[]> {
    const { id, store, readHolds } = this.components
    const { log } = store
    let wake = (): void => undefined
    const stopListening = log.grew.on(() => wake())
    signal.addEventListener('abort', () => wake(), { once: true })
    try {
      await store.synced().catch(() => undefined)
      readHolds.begin(id, log.tree)
      for (let from = log.first, end = log.size; !signal.aborted && (follow || from < end); ) {
        readHolds.renew(id, log.tree, from)
        const page = log.tree.page(from, follow ? log.size : end)
        from += page.length
        if (page.length > 0) yield await this.visible(page)
        else
          await new Promise<void>((resolve) => {
            wake = resolve
          })
      }
    } finally {
      stopListening()
    }
  }

  /** Proves that this node's log extends what it was at `size` entries. */
  consistency(size: number): { checkpoint: string; hashes: string[] } {
    const { id, messageSigner, checkpoints, store } = this.components
    const head = checkpoints.latest()
    if (size < 1 || size > head.size) throw new BerthError('invalid', `the size must be from 1 to ${head.size}`)
    return {
      checkpoint: formatCheckpoint({ mesh: messageSigner.mesh, node: id, head, cosignatures: [] }),
      hashes: store.log.tree.consistency(size, head.size).map(hexToBase64),
    }
  }

  private get isLimited(): boolean {
    const { principal } = this.components
    return principal.kind !== 'node' && !isTrusted(principal)
  }

  private async *visiblePages(pages: AsyncIterable<Uint8Array[]>): AsyncGenerator<Uint8Array[]> {
    for await (const page of pages) yield await this.visible(page)
  }

  private async visible(page: Uint8Array[]): Promise<Uint8Array[]> {
    return this.isLimited ? this.components.readSlicer.run(() => page.filter((line) => this.isInScope(line))) : page
  }

  private isInScope(line: Uint8Array): boolean {
    const entry = parseEntry(Buffer.from(line))
    const name = entry?.type === 'secret.changed' ? entry.secret : entry?.type.startsWith('workload.') && entry.workload
    return typeof name === 'string' && mayUse(this.components.principal, name)
  }
}
