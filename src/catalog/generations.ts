import { limits } from '../model/limits.ts'
import type { Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'

interface Listed {
  generation: number
  /** When this node stored it, in Unix milliseconds. */
  time?: number
  bytes: number
}

export interface KeptVersion {
  sealed: Uint8Array
  time?: number
}

/** A peer's copies of the versions that later ones have replaced. A workload at its first generation has no row. */
export class Generations {
  /** Oldest first. The last is the present version, which is not copied. */
  private readonly lists: Table<Listed[]>
  private readonly versions: Table<Uint8Array>

  constructor(private readonly store: Store) {
    this.lists = store.table('generations')
    this.versions = store.table('generation')
  }

  /** Oldest first, and the present one last. */
  of(workload: Workload): KeptVersion[] {
    return this.listOf(workload).flatMap(({ generation, time }) => {
      const isPresent = generation === workload.version.generation
      const sealed = isPresent ? workload.sealed : this.versions.get(`${workload.uid}/${generation}`)
      return sealed ? { sealed, time } : []
    })
  }

  /** For each version as it is stored. */
  keep(tx: Transaction, { uid, version: { generation }, sealed }: Workload, replaced: Workload | undefined): void {
    if (generation === 1) return
    const list = (replaced ? this.listOf(replaced) : []).filter((one) => one.generation < generation)
    if (replaced && replaced.version.generation < generation) {
      this.versions.put(tx, `${uid}/${replaced.version.generation}`, replaced.sealed)
    }
    list.push({ generation, time: this.store.wall(), bytes: sealed.length })
    const bytesOf = (): number => list.reduce((sum, { bytes }) => sum + bytes, 0)
    while (list.length > limits.keptGenerations || (list.length > 1 && bytesOf() > limits.keptGenerationBytes)) {
      this.versions.delete(tx, `${uid}/${list.shift()?.generation}`)
    }
    this.lists.put(tx, uid, list)
  }

  drop(tx: Transaction, uid: string): void {
    const list = this.lists.get(uid)
    if (!list) return
    for (const { generation } of list) this.versions.delete(tx, `${uid}/${generation}`)
    this.lists.delete(tx, uid)
  }

  /** An earlier release may have stored the present version, and listed nothing. */
  private listOf({ uid, origin, version: { generation }, sealed }: Workload): Listed[] {
    const list = this.lists.get(uid) ?? []
    if (list.at(-1)?.generation === generation) return list
    const time = generation === 1 ? origin.time : undefined
    return [...list.filter((one) => one.generation < generation), { generation, time, bytes: sealed.length }]
  }
}
