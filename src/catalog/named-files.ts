import { isArchiveHash } from '../model/fields.ts'
import type { NodeId } from '../model/node.ts'
import type { Spec } from '../model/spec.ts'
import { archivesOf } from '../model/template.ts'
import type { Version } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'

/** The archives of a version's spec and of its previous one, also where a later release wrote them. */
export function filesOf(version: Version): string[] {
  return hashesIn(version, archivesOf)
}

/** Those of `filesOf` that are the configurations of images. */
export function pushedImagesOf(version: Version): string[] {
  return hashesIn(version, ({ push }) => [String(push)])
}

function hashesIn(version: Version, pick: (spec: Spec) => string[]): string[] {
  return [version.spec, version.previous?.spec ?? '{}'].flatMap((json) => {
    try {
      return pick(JSON.parse(json)).filter(isArchiveHash)
    } catch {
      return []
    }
  })
}

/** Which archives the stored workloads name, so that nothing has to read every workload to know. */
export class NamedFiles {
  /** An archive has been named once more, or by its signer no longer. */
  readonly changed = new Emitter()
  /** Set by the dataplane: whether this peer has an archive, named or not. */
  isHeld: (hash: string) => Promise<boolean> = async () => true
  /** By the archive's hash, then the signer: how many times. */
  private readonly counts: Table<number>

  constructor(store: Store) {
    this.counts = store.table('named-files')
  }

  /** Each with a node that applied it, and so may be where it was uploaded. */
  async all(): Promise<{ hash: string; origin: NodeId }[]> {
    return (await this.counts.scan()).map(([key]) => {
      const [hash = '', origin = ''] = key.split('/')
      return { hash, origin }
    })
  }

  isNamedBy(hash: string, signer: NodeId): boolean {
    return this.counts.get(`${hash}/${signer}`) !== undefined
  }

  /** For a version that is stored (1) or dropped (-1). */
  count(tx: Transaction, version: Version, signer: NodeId, sign: 1 | -1): void {
    for (const hash of filesOf(version)) {
      const key = `${hash}/${signer}`
      const count = (this.counts.get(key) ?? 0) + sign
      if (count > 0) this.counts.put(tx, key, count)
      else this.counts.delete(tx, key)
      if (sign > 0 || count <= 0) tx.after(() => this.changed.emit())
    }
  }
}
