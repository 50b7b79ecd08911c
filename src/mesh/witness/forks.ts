import { formatCheckpoint } from '../../audit/checkpoint.ts'
import { provesFork } from '../../audit/fork.ts'
import type { NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Transaction } from '../../store/transaction.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { RecordOf } from '../../wire/records.ts'
import { type MessageSigner, toBase64 } from '../../wire/signing.ts'
import type { LinkState, Links } from '../links.ts'
import type { Records, SignedRecord } from '../records.ts'
import type { Roster } from '../roster.ts'
import type { Checkpoints } from './checkpoints.ts'

type Fork = RecordOf<'fork'>

interface ForksParts {
  id: NodeId
  store: Store
  messageSigner: MessageSigner
  records: Records
  roster: Roster
  links: Links
  checkpoints: Pick<Checkpoints, 'latest'>
}

/**
 * The nodes whose logs have lost or changed what they signed. Such a node may have lost tombstones and epochs, so it stops, and
 * no other talks to it. To the others it stays a member that is offline: only `forget` says that it runs nothing.
 */
export class Forks {
  private readonly known = new Map<NodeId, SignedRecord<'fork'>>()
  /** Once this node is out: the nodes that have confirmed that they know. */
  private readonly told = new Set<NodeId>()

  constructor(
    private readonly env: Environment,
    private readonly parts: ForksParts,
  ) {
    const { records, roster, messageSigner, links } = parts
    records.define('fork', {
      feed: 'roster',
      key: ({ value }) => value.node,
      admits: (record) =>
        roster.known(record.value.node) !== undefined &&
        !roster.isUnknown(record.value.node) &&
        provesFork(messageSigner.identity.verify, messageSigner.mesh, record),
      rank: () => [],
      stored: (tx, record, replaced) => {
        if (!replaced) this.log(tx, record)
        tx.after(() => this.apply(record))
      },
    })
    links.opened.on((state) => this.reject(state))
    links.received.on(({ node }, frame) => {
      if (frame.t === 'refusal' && frame.code === 'forked' && roster.known(node)) this.told.add(node)
    })
  }

  async load(): Promise<void> {
    for (const record of await this.parts.records.scan('fork')) this.apply(record)
  }

  has(node: NodeId): boolean {
    return this.known.has(node)
  }

  /** Whether this node is out, and that one may not know. */
  mustTell(node: NodeId): boolean {
    return this.has(this.parts.id) && !this.told.has(node)
  }

  /** Why the node is out, and the way back. */
  explain(node: NodeId): string | undefined {
    if (!this.has(node)) return undefined
    const name = this.parts.roster.nameOf(node)
    const cause = 'its log forked: it was restored from a backup, cloned or altered'
    return `${cause}. Stop every copy of it, run "berth node forget ${name}" on a peer and "berth node reset" on it, and join again`
  }

  /** This node's log lacks something that it signed. It is out at once, whatever its disk does. */
  reportOwn(evidence: Pick<Fork, 'before' | 'word'>): void {
    const { id, records, checkpoints } = this.parts
    if (this.has(id)) return
    const fork: Fork = { kind: 'fork', node: id, ...evidence, after: checkpoints.latest() }
    this.store(fork)
    if (!this.has(id)) this.apply(records.open(this.parts.messageSigner.sign('record', fork)) as SignedRecord<'fork'>)
  }

  /** The node has signed two checkpoints that cannot be of one log. */
  reportOther(evidence: Required<Omit<Fork, 'kind' | 'word'>>): void {
    this.store({ kind: 'fork', ...evidence })
  }

  private store(fork: Fork): void {
    const { store, records } = this.parts
    inBackground(this.env, 'recording a fork', () => store.commitEventually((tx) => records.sign(tx, fork)))
  }

  private apply(record: SignedRecord<'fork'>): void {
    const { id, roster, links } = this.parts
    const { node } = record.value
    const isNew = !this.has(node)
    this.known.set(node, record)
    if (!isNew) return
    if (!roster.isOut(node)) this.env.diagnostics.warn({}, `${roster.nameOf(node)} is out: ${this.explain(node)}`)
    if (node === id) roster.withdraw()
    for (const state of links.all()) if (state.node === node) this.reject(state)
  }

  /** A link with a forked node at either end carries the record of that, and nothing else. */
  private reject(state: LinkState): void {
    const { id, roster, links, store } = this.parts
    const forks = [id, state.node].flatMap((node) => this.known.get(node) ?? [])
    if (forks.length === 0 || !roster.known(state.node)) return
    const records = [...roster.chainOf(id), ...forks.map(({ sealed }) => sealed)]
    const send = (): void => {
      links.refuse(state, new BerthError('forked', 'a log has forked, and its node is out'), records)
      // The forked node keeps the link open, to get the other side's refusal as confirmation.
      if (this.has(state.node)) links.close(state)
    }
    links.demote(state)
    inBackground(this.env, 'rejecting a node', () => store.synced().then(send, send))
  }

  private log(tx: Transaction, { value, signer, sealed }: SignedRecord<'fork'>): void {
    const { roster, messageSigner } = this.parts
    const { node, before = roster.checkpointOf(node), after } = value
    const heads = before ? [before, after] : [after]
    tx.log({
      type: 'log.forked',
      actor: roster.actor(signer),
      node: roster.nameOf(node),
      nodeId: node,
      reason: signer === node ? 'its log lacks an entry that it had signed' : 'it signed two logs that differ',
      checkpoints: heads.map((head) => formatCheckpoint({ mesh: messageSigner.mesh, node, head, cosignatures: [] })),
      record: toBase64(sealed),
    })
  }
}
