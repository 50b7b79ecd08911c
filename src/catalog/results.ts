import type { Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import { limits } from '../model/limits.ts'
import { slotsOfSpec } from '../model/matrix.ts'
import type { NodeId } from '../model/node.ts'
import { type Result, rankResult } from '../model/report.ts'
import { roundOf, type Workload } from '../model/workload.ts'
import type { ZoneMark } from '../model/zone-mark.ts'
import type { FencedTransaction, Transaction } from '../store/transaction.ts'
import { Cache } from '../util/cache.ts'
import { compareRanks } from '../util/hash.ts'
import type { MeshRecord } from '../wire/records.ts'
import type { Catalog } from './catalog.ts'

const keyOf = ({ uid, slot }: Pick<Result, 'uid' | 'slot'>): string => `${uid}/${slot}`

/** Due times below this are from before the remembered history. */
const floorOf = (dues: number[]): number => (dues.length === limits.scheduleHistory ? (dues[0] ?? 0) : 0)

type Decided = Pick<Extract<MeshRecord, { kind: 'dues' }>, 'dues' | 'through' | 'round' | 'zone'>

/** How jobs' tries ended and which due times were decided. Peers replicate both, and merge them by maximum. */
export class Results {
  private readonly cache = new Cache<string, Result | null>(2 * limits.replicas)

  constructor(
    private readonly records: Records,
    roster: Roster,
    private readonly catalog: Catalog,
  ) {
    const admits = (signer: NodeId, uid: string, vouched: boolean): boolean =>
      roster.self?.role === 'peer' && (vouched || roster.member(signer)?.role === 'peer') && !catalog.isGone(uid)
    records.define('result', {
      feed: 'work',
      key: ({ value }) => keyOf(value),
      admits: ({ signer, value }, vouched) => admits(signer, value.uid, vouched) && !this.isPast(value),
      rank: ({ value }) => rankResult(value),
      stored: (tx, { value }) => {
        this.cache.delete(keyOf(value))
        tx.undo(() => this.cache.delete(keyOf(value)))
        catalog.touch(tx, value.uid)
      },
    })
    records.define('dues', {
      feed: 'work',
      key: ({ value }) => value.uid,
      admits: ({ signer, value }, vouched) => admits(signer, value.uid, vouched),
      // The floor ranks first within a round, so that a due time whose result has been dropped can never come back.
      rank: ({ value: { round = 0, dues, through } }) => [round, floorOf(dues), dues.at(-1) ?? 0, through, dues.length],
      stored: (tx, { value: { uid, dues, round = 0 } }, replaced) => {
        for (const due of replaced?.value.dues ?? []) {
          const slot = String(due)
          const isRewound = round > (replaced?.value.round ?? 0) && (this.get(uid, slot)?.round ?? round) < round
          if (isRewound || due < floorOf(dues)) this.remove(tx, { uid, slot })
        }
        catalog.touch(tx, uid)
      },
    })
  }

  get(uid: string, slot: string): Result | undefined {
    const key = keyOf({ uid, slot })
    const known = this.cache.get(key)
    return (
      (known === undefined ? this.cache.set(key, this.records.get('result', key)?.value ?? null) : known) ?? undefined
    )
  }

  /** What a schedule has decided in its present round. */
  decided(uid: string): Decided {
    const stored = this.records.get('dues', uid)?.value
    const workload = this.catalog.get(uid)
    const round = workload ? roundOf(workload) : 0
    return stored && (stored.round ?? 0) >= round ? stored : { dues: [], through: 0, round: round || undefined }
  }

  /** The slots of a job that are wanted or remembered. */
  slotsOf({ uid, origin, template }: Workload): readonly string[] {
    if (origin.scheduled) return this.decided(uid).dues.map(String)
    return template ? slotsOfSpec(template.spec) : []
  }

  /** For each of those slots. */
  of(workload: Workload): Map<string, Result | undefined> {
    return new Map(this.slotsOf(workload).map((slot) => [slot, this.get(workload.uid, slot)]))
  }

  /** Whether the result would add to what is known. */
  isNews(result: Result): boolean {
    const known = this.get(result.uid, result.slot)
    return !this.isPast(result) && (!known || compareRanks(rankResult(result), rankResult(known)) > 0)
  }

  record(tx: FencedTransaction, result: Result): void {
    if (this.isNews(result)) this.records.sign(tx, { kind: 'result', ...result })
  }

  /** Notes that these due times have been decided, and any others up to `skipped` passed over. The oldest make room. */
  decide(tx: FencedTransaction, decided: number[], skipped = 0, mark?: ZoneMark): void {
    const { uid } = tx.fence
    const known = this.decided(uid)
    const dues = [...new Set([...known.dues, ...decided])].sort((a, b) => a - b).slice(-limits.scheduleHistory)
    const through = Math.max(known.through, skipped, ...dues)
    const zone = (mark?.atMs ?? 0) > (known.zone?.atMs ?? 0) ? mark : known.zone
    if (through > known.through || dues.some((due) => !known.dues.includes(due))) {
      this.records.sign(tx, { kind: 'dues', uid, dues, through, round: known.round, zone })
    }
  }

  /** Resolves with the change that removes all results and due times of a workload that is gone. */
  async drop(uid: string): Promise<(tx: Transaction) => void> {
    const results = await this.records.scan('result', `${uid}/`)
    return (tx) => {
      for (const { value } of results) this.remove(tx, value)
      this.records.remove(tx, 'dues', uid)
    }
  }

  /** A result of a new round may come before that round's due times do. */
  private isPast({ uid, slot, round }: Result): boolean {
    const known = this.records.get('dues', uid)?.value
    return known !== undefined && round <= (known.round ?? 0) && Number(slot) < floorOf(known.dues)
  }

  private remove(tx: Transaction, result: Pick<Result, 'uid' | 'slot'>): void {
    this.records.remove(tx, 'result', keyOf(result))
    this.cache.delete(keyOf(result))
  }
}
