import { isKind, type Records } from '../mesh/records.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import { uidOf, type Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Catalog } from './catalog.ts'

export interface RepairsParts {
  store: Store
  records: Records
  roster: Roster
  replication: Replication
  catalog: Catalog
}

/** Mends the catalog after a split or the loss of a peer. Any peer does these, whoever owns the workload. */
export class Repairs {
  constructor(private readonly parts: RepairsParts) {}

  /** Of two workloads that were given one name on the two sides of a split, every peer deletes the same. */
  deleteIfDuplicate(workload: Workload): void {
    const { uid, name, version } = workload
    const { catalog, records, store } = this.parts
    const keeper = catalog.hasRival(workload) && catalog.named(name)
    if (!keeper || keeper.uid === uid || catalog.tombstone(uid)) return
    const reason = `its name was also given to ${keeper.uid}, which keeps it`
    store.commit((tx) => records.sign(tx, { kind: 'tombstone', origin: version.origin, final: false, reason }))
  }

  /** Takes in a version that only a lost owner and one host had. Without it, the instance would be a forgotten copy. */
  recoverVersion(sealed: Uint8Array): void {
    const { records, roster, catalog, replication, store } = this.parts
    const record = records.open(sealed)
    if (!isKind(record, 'workload')) return
    const isHeld = !catalog.closings.isReplay(record) && records.merge(record, false)
    if (isHeld || roster.signer(record.signer, false)) return
    if (!roster.isOut(record.signer) && !roster.known(record.signer)) return
    const uid = uidOf(record.value.origin)
    const others = roster.peers.filter(({ id }) => id !== roster.thisNode.id)
    const noPeerHasIt = !catalog.get(uid) && others.every(({ id }) => replication.isCurrentWith(id))
    if (!noPeerHasIt || catalog.isGone(uid)) return
    const reason = `only ${roster.nameOf(record.signer)} knew it, and ${roster.isUnknown(record.signer) ? 'that token has ended' : 'that node is out of the mesh'}`
    store.commit((tx) => records.sign(tx, { kind: 'tombstone', origin: record.value.origin, final: true, reason }))
  }
}
