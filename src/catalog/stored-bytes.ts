import { isKind, type SignedRecord } from '../mesh/records.ts'
import { parseOrigin, uidOf, type Version } from '../model/workload.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { formatBytes } from '../util/quantity.ts'
import { Task } from '../util/task.ts'
import { TimeSlicer } from '../util/time-slicer.ts'
import type { Catalog } from './catalog.ts'
import { filesOf } from './named-files.ts'
import type { Quotas } from './quotas.ts'
import type { Secrets } from './secrets.ts'
import { type Blobs, StorageLedger, type StoredItem } from './storage-ledger.ts'

export interface StoredBytesParts {
  env: Environment
  catalog: Catalog
  secrets: Secrets
  quotas: Quotas
}

export type StoredKind = 'workload' | 'secret'

/** What a record may have beside its content for free, so that a change such as `suspend` never counts as growth. */
const envelopeBytes = 4096

export function workloadItem(version: Version, sealedBytes = 0): StoredItem {
  const { origin, spec, author, previous } = version
  const contentBytes = Buffer.byteLength(origin + spec + (previous?.spec ?? ''))
  // Each of the two proofs may be an earlier version, with two specs of its own.
  const proofBytes = (author?.proof?.length ?? 0) + (previous?.author?.proof?.length ?? 0)
  const bytes = Math.max(contentBytes, sealedBytes - envelopeBytes - Math.min(proofBytes, 4 * contentBytes))
  return { name: parseOrigin(origin).name, bytes, archives: [...new Set(filesOf(version))] }
}

export function secretItem({ name, box }: { name: string; box?: Uint8Array }, sealedBytes = 0): StoredItem {
  return { name, bytes: Math.max(box?.length ?? 0, sealedBytes - envelopeBytes), archives: [] }
}

const secretKey = (name: string): string => `secret/${name}`
const unknownBlobs = (archive: string): Blobs => new Map([[archive, undefined]])

/** On a peer: what is stored under each quota that limits storage. With no such quota it reads and holds nothing. */
export class StoredBytes {
  /** Set by the data plane, which keeps the blobs. */
  blobsOf: (archive: string) => Promise<Blobs> = async (archive) => unknownBlobs(archive)
  /** The same: whether an upload has had to make way for later ones. */
  wasDropped: (blob: string) => boolean = () => false
  private readonly ledgers = new Map<string, StorageLedger>()
  /** The prefixes whose ledgers lack what was stored before they were made. */
  private readonly unread = new Set<string>()
  private readonly task: Task
  private readonly slicer: TimeSlicer

  constructor(private readonly parts: StoredBytesParts) {
    const { env, catalog, secrets, quotas } = parts
    this.slicer = new TimeSlicer(env.clock)
    this.task = new Task(env, 'measuring what quotas store', () => this.catchUp())
    quotas.changed.on((prefix) => this.review(prefix))
    catalog.changed.on((uid) => this.ledgers.size > 0 && this.noteWorkload(uid))
    secrets.changed.on((name) => this.ledgers.size > 0 && this.noteSecret(name))
    for (const { prefix } of quotas.all()) this.review(prefix)
  }

  /** Resolves once all that is on this peer has been counted. */
  async measure(): Promise<void> {
    if (this.ledgers.size > 0) await this.task.wake()
  }

  under(prefix: string): number | undefined {
    return this.ledgers.get(prefix)?.bytes
  }

  /** Whether every quota that counts the archive is within its limit. */
  hasRoomFor(archive: string): boolean {
    return [...this.ledgers].every(([prefix, ledger]) => !ledger.names(archive) || ledger.bytes <= this.limitOf(prefix))
  }

  /** Why these may not be stored, in place of those of their names. */
  async refusalOf(kind: StoredKind, items: StoredItem[]): Promise<string | undefined> {
    await this.measure()
    const blobs = new Map<string, Blobs>()
    for (const archive of new Set(items.flatMap(({ archives }) => archives)))
      blobs.set(archive, await this.blobsOf(archive))
    if (
      [...blobs.values()].some((all) => [...all].some(([blob, bytes]) => bytes === undefined && this.wasDropped(blob)))
    ) {
      const why = 'later uploads have taken the place of its files, since together they pass the quota of storage'
      return `${why}. Apply less at once, or have it raised. See: berth quota list`
    }
    const keyOf = (name: string): string | undefined =>
      kind === 'secret' ? secretKey(name) : this.parts.catalog.named(name)?.uid
    const changes = await this.slicer.map(items, (item): [string | undefined, StoredItem] => [keyOf(item.name), item])
    for (const [prefix, ledger] of this.ledgers) {
      const covered = changes.filter(([, { name }]) => name.startsWith(prefix))
      const more = ledger.growth(covered, (archive) => blobs.get(archive) ?? unknownBlobs(archive))
      if (more > 0 && ledger.bytes + more > this.limitOf(prefix)) return this.describe(prefix, more)
    }
    return undefined
  }

  /**
   * For a record that comes straight from a client, whose daemon should have asked first. It is put off rather than
   * refused: the client's feed is read again from there, so the record is taken once there is room.
   */
  requireRoom(record: SignedRecord): void {
    const change = this.ledgers.size > 0 && this.changeIn(record)
    if (!change) return
    for (const [prefix, ledger] of this.ledgers) {
      if (!change[1].name.startsWith(prefix) || ledger.bytes <= this.limitOf(prefix)) continue
      const more = ledger.growth([change], unknownBlobs)
      if (more > 0)
        throw new BerthError('unavailable', `${change[1].name} is not taken yet: ${this.describe(prefix, more)}`)
    }
  }

  /** Nothing for a record that would not be kept. */
  private changeIn(record: SignedRecord): [key: string, item: StoredItem] | undefined {
    const { catalog, secrets } = this.parts
    if (isKind(record, 'secret')) {
      const { name, version } = record.value
      const isOld = version < (secrets.get(name)?.value.version ?? 0)
      return isOld ? undefined : [secretKey(name), secretItem(record.value, record.sealed.length)]
    }
    if (!isKind(record, 'workload')) return undefined
    const uid = uidOf(record.value.origin)
    const isOld = record.value.generation < (catalog.get(uid)?.version.generation ?? 0)
    return isOld || catalog.tombstone(uid) ? undefined : [uid, workloadItem(record.value, record.sealed.length)]
  }

  private describe(prefix: string, more: number): string {
    const [limit, used, added] = [this.limitOf(prefix), this.under(prefix) ?? 0, more].map(formatBytes)
    const remedy = 'Delete workloads, finished jobs or secrets, or have it raised. See: berth quota list'
    return `the quota "${prefix}" allows ${limit} of storage, ${used} is in use, and this would add ${added}. ${remedy}`
  }

  private limitOf(prefix: string): number {
    return this.parts.quotas.get(prefix)?.limits.storage ?? Number.POSITIVE_INFINITY
  }

  private review(prefix: string): void {
    if (!Number.isFinite(this.limitOf(prefix))) {
      this.ledgers.delete(prefix)
      this.unread.delete(prefix)
    } else if (!this.ledgers.has(prefix)) {
      this.ledgers.set(prefix, new StorageLedger())
      this.unread.add(prefix)
      void this.task.wake()
    }
  }

  private async catchUp(): Promise<void> {
    const { catalog, secrets } = this.parts
    for (const prefix of this.unread) {
      const ledger = this.ledgers.get(prefix)
      for await (const entries of catalog.index.byName(prefix))
        await this.slicer.map(entries, ({ uid }) => this.noteWorkload(uid))
      await this.slicer.map(await secrets.all(), ({ value }) => this.noteSecret(value.name))
      if (this.ledgers.get(prefix) === ledger) this.unread.delete(prefix)
    }
    for (const ledger of this.ledgers.values()) {
      for (const archive of [...ledger.unmeasured]) ledger.measure(archive, await this.blobsOf(archive))
    }
  }

  private noteWorkload(uid: string): void {
    const workload = this.parts.catalog.get(uid)
    // Of one that is pruned not even the name is left.
    for (const ledger of workload ? this.ledgersOf(workload.name) : this.ledgers.values()) {
      const unmeasured = ledger.unmeasured.size
      ledger.set(uid, workload && workloadItem(workload.version, workload.sealed.length))
      if (ledger.unmeasured.size > unmeasured) void this.task.wake()
    }
  }

  private noteSecret(name: string): void {
    const secret = this.parts.secrets.get(name)
    const item = secret && secretItem(secret.value, secret.sealed.length)
    for (const ledger of this.ledgersOf(name)) ledger.set(secretKey(name), item?.bytes ? item : undefined)
  }

  private ledgersOf(name: string): StorageLedger[] {
    return this.parts.quotas.covering(name).flatMap(({ prefix }) => this.ledgers.get(prefix) ?? [])
  }
}
