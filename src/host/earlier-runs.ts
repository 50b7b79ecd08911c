import type { Catalog } from '../catalog/catalog.ts'
import type { Roster } from '../mesh/roster.ts'
import { scopeOfName } from '../model/scope.ts'
import { templateHash } from '../model/template-hash.ts'
import type { Template, Workload } from '../model/workload.ts'
import type { Store } from '../store/store.ts'
import type { Table } from '../store/table.ts'
import type { Transaction } from '../store/transaction.ts'
import type { Instance } from './instance.ts'

/** How many restarts of a workload a host can miss, and still know its spec. */
const restartsBack = 32

/** The specs of scopes that this host ran before it checked their volumes and networks. They may go on here. */
export class EarlierRuns {
  /** By uid, then template. */
  private readonly runs: Table<true>

  /** At its first start, a release with these checks notes what earlier ones ran. */
  static async open(parts: { store: Store; roster: Roster; catalog: Catalog }): Promise<EarlierRuns> {
    const { store, roster, catalog } = parts
    const earlier = new EarlierRuns(store)
    const meta = store.table<true>('meta')
    if (meta.get('earlier-runs')) return earlier
    const scopes = roster.scopes
    for (const table of scopes.length > 0 ? ['instance', 'closed-instance'] : []) {
      for await (const rows of store.table<Instance>(table).pages()) {
        const ran = rows
          .map(([, instance]) => instance)
          .filter(({ ran, phase }) => ran || phase !== 'ended')
          .filter(({ uid, workload }) => scopeOfName(workload, scopes) && !catalog.isGone(uid))
        await store.commitEventually((tx) => {
          for (const { uid, template } of ran) earlier.note(tx, uid, template)
        })
      }
    }
    await store.commitEventually((tx) => meta.put(tx, 'earlier-runs', true))
    return earlier
  }

  private constructor(store: Store) {
    this.runs = store.table('earlier-run')
  }

  /** `restart` changes a template's hash, and not its spec. */
  has({ uid, version, template: current }: Workload, template: Template): boolean {
    const { restarts } = (template !== current && version.previous) || version
    for (let count = restarts; count >= Math.max(0, restarts - restartsBack); count--) {
      if (this.runs.get(`${uid}/${templateHash(template.spec, count)}`)) return true
    }
    return false
  }

  note(tx: Transaction, uid: string, template: string): void {
    this.runs.put(tx, `${uid}/${template}`, true)
  }
}
