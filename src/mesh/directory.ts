import { features } from '../model/features.ts'
import { type LabelSources, labelsOf } from '../model/labels.ts'
import { type Facts, isHost, isTrusted, type NodeId, noSettings, type Settings } from '../model/node.ts'
import type { Labels } from '../model/selector.ts'
import type { Store } from '../store/store.ts'
import type { Transaction } from '../store/transaction.ts'
import { Emitter } from '../util/emitter.ts'
import { canonicalJson, sha256 } from '../util/hash.ts'
import { type InviteUses, isSignedByPeer } from './joining/invite-uses.ts'
import type { Records, SignedRecord } from './records.ts'
import type { Roster } from './roster.ts'

/** What is known of each member: the node info that it signs (a `card` record), and what operators have fixed for it. */
export class Directory {
  readonly changed = new Emitter<[node: NodeId]>()
  private readonly keys = new Set<string>()
  private readonly nodeInfos = new Map<NodeId, SignedRecord<'card'>>()
  private readonly settingRecords = new Map<NodeId, SignedRecord<'settings'>>()

  constructor(
    private readonly store: Store,
    private readonly records: Records,
    private readonly roster: Roster,
    private readonly inviteUses: InviteUses,
    private readonly self: NodeId,
  ) {
    inviteUses.changed.on((node) => this.changed.emit(node))
    // A second admission may take the place of the first, and fix other labels.
    roster.admitted.on((node) => this.nodeInfos.has(node) && this.changed.emit(node))
    records.define('vouched-key', {
      feed: 'roster',
      key: ({ value }) => sha256(value.key),
      admits: (record, fromPeer) => isSignedByPeer(roster, record, fromPeer),
      rank: () => [],
      stored: (tx, { value: { key } }) =>
        tx.after(() => {
          this.keys.add(key)
          for (const { id } of roster.hosts) if (Object.hasOwn(this.facts(id)?.labels ?? {}, key)) this.changed.emit(id)
        }),
    })
    records.define('card', {
      feed: 'roster',
      key: ({ signer }) => signer,
      admits: ({ signer }) => roster.member(signer) !== undefined,
      rank: ({ value }) => [value.seq],
      stored: (tx, record) => tx.after(() => this.cache(this.nodeInfos, record.signer, record)),
    })
    records.define('settings', {
      feed: 'roster',
      key: ({ value }) => value.node,
      admits: ({ signer, value }, fromPeer) => {
        const author = roster.signer(signer, fromPeer)
        return author !== undefined && isTrusted(author) && roster.known(value.node) !== undefined
      },
      rank: ({ value }) => [value.seq],
      stored: (tx, record) => {
        const { node, seq, cordoned, draining, labels, user } = record.value
        if (roster.self?.role === 'peer' || node === self || record.signer === self) {
          const actor = roster.actor(record.signer, user)
          tx.log({
            type: 'node.changed',
            actor,
            node: roster.nameOf(node),
            nodeId: node,
            seq,
            cordoned,
            draining,
            labels,
          })
        }
        tx.after(() => this.cache(this.settingRecords, node, record))
      },
    })
  }

  async load(): Promise<void> {
    for (const record of await this.records.scan('card')) this.nodeInfos.set(record.signer, record)
    for (const record of await this.records.scan('settings')) this.settingRecords.set(record.value.node, record)
    for (const { value } of await this.records.scan('vouched-key')) this.keys.add(value.key)
  }

  /** Rises with each change to the node's info. 0 until any has come. */
  infoSeq(node: NodeId): number {
    return this.nodeInfos.get(node)?.value.seq ?? 0
  }

  /** The keys of the labels that any invite has fixed. */
  get vouchedKeys(): ReadonlySet<string> {
    return this.keys
  }

  vouchedKeyRecord(key: string): Uint8Array | undefined {
    return this.records.get('vouched-key', sha256(key))?.sealed
  }

  vouchFor(tx: Transaction, key: string): void {
    if (!this.keys.has(key)) this.records.sign(tx, { kind: 'vouched-key', key })
  }

  nodeInfo(node: NodeId): Uint8Array | undefined {
    return this.nodeInfos.get(node)?.sealed
  }

  facts(node: NodeId): Facts | undefined {
    return this.nodeInfos.get(node)?.value.facts
  }

  /** As they apply. A flagged host is cordoned by no record, so that no other change of its settings can undo that. */
  settings(node: NodeId): Settings {
    const settings = this.storedSettings(node)
    const flagged = this.inviteUses.flag(node) && this.roster.member(node)
    return flagged && isHost(flagged) ? { ...settings, cordoned: true } : settings
  }

  /** As operators have set them. */
  storedSettings(node: NodeId): Settings {
    return this.settingRecords.get(node)?.value ?? noSettings
  }

  labels(node: NodeId): Labels {
    return labelsOf(this.labelSources(node))
  }

  labelSources(node: NodeId): LabelSources {
    return {
      name: this.roster.nameOf(node),
      claimed: this.facts(node)?.labels ?? {},
      invited: this.roster.admissionOf(node)?.value.labels ?? {},
      set: this.storedSettings(node).labels,
      // A peer could sign any label for itself, so its claims are believed.
      vouchedKeys: this.roster.known(node)?.role === 'peer' ? new Set() : this.keys,
    }
  }

  /** Signs this node's info, if it has changed. */
  publish(own: Facts): void {
    const facts = { ...own, features: [...features] }
    const info = this.nodeInfos.get(this.self)?.value
    if (!this.roster.self || (info && canonicalJson(info.facts) === canonicalJson(facts))) return
    const { addresses, labels, runtimes, signers, paths, version } = facts
    const about = { node: this.roster.nameOf(this.self), nodeId: this.self }
    const details = { addresses, labels, runtimes, signers, paths, version }
    this.store.commit((tx) => {
      this.records.sign(tx, { kind: 'card', seq: (info?.seq ?? 0) + 1, facts })
      tx.log({ type: 'node.changed', actor: this.roster.actor(this.self), ...about, ...details })
    })
  }

  draftSettings(node: NodeId, settings: Settings, user: string | undefined): SignedRecord<'settings'>['value'] {
    const { cordoned, draining, labels } = settings
    const seq = (this.settingRecords.get(node)?.value.seq ?? 0) + 1
    return { kind: 'settings', node, seq, cordoned, draining, labels, user }
  }

  private cache<R>(map: Map<NodeId, R>, node: NodeId, record: R): void {
    map.set(node, record)
    this.changed.emit(node)
  }
}
