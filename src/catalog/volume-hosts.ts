import type { NodeId } from '../model/node.ts'
import type { Origin, Template } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'

export interface VolumeUse {
  /** Absent if this node knows the workload only by its tombstone, which does not say what volumes it had. */
  volume?: string
  incarnation: number
  /** Absent for a `system` workload that could run on any host. */
  nodes?: NodeId[]
}

const usesPerName = 64

/** Where the workloads of each name last had their volumes. It outlasts their deletion, as the volumes do. */
export class VolumeHosts {
  private readonly uses: Table<VolumeUse[]>

  constructor(store: Store) {
    this.uses = store.table('volume-hosts')
  }

  /** The last known use of the volume under this name, and a later workload of the name that may have used it. */
  of(name: string, volume: string): VolumeUse[] {
    const all = this.uses.get(name) ?? []
    const known = all.find((use) => use.volume === volume)
    const unknown = all.find((use) => use.volume === undefined && use.incarnation > (known?.incarnation ?? -1))
    return [known ?? [], unknown ?? []].flat()
  }

  /** For a name that is pruned. Returns false, and drops nothing, if a volume is known under it. */
  dropIfUnknown(tx: Transaction, name: string): boolean {
    const uses = this.uses.get(name)
    if (uses?.some(({ volume }) => volume !== undefined)) return false
    if (uses) this.uses.delete(tx, name)
    return true
  }

  /** With no `template` its volumes are not known. */
  note(tx: Transaction, { name, kind, incarnation, nodes }: Origin, template: Template | undefined): void {
    if (kind !== 'system' && nodes?.length !== 1) return
    const volumes = template ? Object.keys(template.spec.volumes ?? {}) : [undefined]
    if (volumes.length === 0) return
    const before = this.uses.get(name) ?? []
    const news = volumes.filter(
      (volume) => !before.some((use) => use.volume === volume && use.incarnation >= incarnation),
    )
    if (news.length === 0) return
    const kept = before.filter(({ volume }) => !news.includes(volume))
    this.uses.put(tx, name, [...kept, ...news.map((volume) => ({ volume, incarnation, nodes }))].slice(-usesPerName))
  }
}
