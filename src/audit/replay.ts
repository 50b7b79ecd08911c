import * as z from 'zod'
import type { NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { requestHeaderSchema } from '../wire/frames.ts'
import type { Verify } from '../wire/keys.ts'
import { sessionStatementSchema } from '../wire/sessions.ts'
import { type Domain, type Signed, verifyInPlace } from '../wire/signing.ts'
import { fromBase64 } from './checkpoint.ts'
import type { Entry, EntryType } from './entry.ts'
import type { ReplayState } from './receipt.ts'
import { RecentSet } from './recent-set.ts'
import { digestOf, References, textOf } from './references.ts'
import type { ExportRoster, RosterRecord } from './roster.ts'
import { holdsStatement, statementRecordOf, statementRecordSchema } from './statements.ts'
import { TokenEntries, tokenStatementSchema } from './token-entries.ts'

const statementSchema = z.object({
  kind: z.string(),
  node: z.string().optional(),
  by: z.string().optional(),
  uid: z.string().optional(),
  counter: z.number().optional(),
})

/** The entries that must hold a signed record, and its kind. */
const recordKinds = new Map<EntryType, string>([
  ['node.admitted', 'admission'],
  ['node.forgotten', 'forget'],
  ['log.forked', 'fork'],
  ['owner.changed', 'claim'],
  ['workload.deleted', 'tombstone'],
])

/** A decision is logged soon after its workload's spec, so only the latest specs are kept for comparison. */
const programsKept = 8192
const endedKept = 100_000

/** Has a signature checked, perhaps later. `message` says what is wrong with the entry if it is bad. */
export type CheckSignature = (signature: Parameters<Verify>, message: string) => void

/** Replays the protocol's rules over one log. What needs another log is left in `references`. */
export class Replay {
  readonly references = new References()
  /** How many signed requests and records it has checked. */
  signatures = 0
  /** The admissions, forgets and forks that this log holds and the roster does not. */
  readonly missingFromRoster: RosterRecord[] = []
  /** Of those, the nodes that a peer has forgotten, each with the entry that says so. */
  readonly missingForgets = new Map<NodeId, number>()
  /** How many checks needed an entry from before a pruned log's start. */
  skipped = 0
  /** The instances that were accepted and have not ended, each with its workload and slot. */
  private readonly live = new Map<unknown, string>()
  /** Decisions whose `unload` came before their `place`. */
  private readonly tombstoned = new Set<unknown>()
  /** The volumes that a move has frozen here, and that have not been freed since. */
  private readonly frozen = new Set<unknown>()
  /** For each workload, the last epoch that this log's node claimed. */
  private readonly claimed = new Map<unknown, unknown>()
  /** By template, in two generations: dropping one entry of a map at a time takes far longer. */
  private programs = new Map<unknown, string>()
  private earlierPrograms = new Map<unknown, string>()
  private readonly tokens: TokenEntries
  /** The decisions that have ended, while the log is not `whole`: no pruned entry can have left one of these open. */
  private readonly ended = new RecentSet<unknown>(endedKept)
  /** Workloads that are claimed, and need not be remembered beyond this export. */
  private readonly deleted = new Set<unknown>()
  /** Whether its node had joined by now. */
  private isAdmitted: boolean

  constructor(
    private readonly members: ExportRoster,
    private readonly node: NodeId,
    private readonly checkSignature: CheckSignature,
    /** Whether all earlier entries are known, if only by the state that they left. */
    private whole: boolean,
  ) {
    this.tokens = new TokenEntries(members, () => this.skipsIfPruned())
    this.isAdmitted = !whole
  }

  /** For a receipt. Whatever is not of the right type was never logged by an honest node. */
  state(): ReplayState {
    const isText = (value: unknown): value is string => typeof value === 'string'
    return {
      live: [...this.live].filter((pair): pair is [string, string] => isText(pair[0])),
      tombstoned: [...this.tombstoned].filter(isText),
      frozen: [...this.frozen].filter(isText),
      claimed: [...this.claimed].filter(
        (pair): pair is [string, number] =>
          isText(pair[0]) && typeof pair[1] === 'number' && !this.deleted.has(pair[0]),
      ),
      tokens: [...this.tokens.tokens],
    }
  }

  /** Goes on from where an earlier export ended, which checked the entries so far. */
  resume({ live, tombstoned, frozen, claimed, tokens }: ReplayState, whole: boolean): void {
    for (const [decision, subject] of live) this.live.set(decision, subject)
    for (const decision of tombstoned) this.tombstoned.add(decision)
    for (const volume of frozen) this.frozen.add(volume)
    for (const [uid, epoch] of claimed) this.claimed.set(uid, epoch)
    for (const [id, token] of tokens) this.tokens.tokens.set(id, token)
    this.whole = whole
    this.skipped = 0
  }

  /** Throws a `BerthError` that says which rule the entry breaks. */
  take(entry: Entry, leaf: string): void {
    const { type, decision } = entry
    this.checkTokens(entry)
    if (holdsStatement(entry)) this.open('record', statementRecordOf(this.members.mesh, entry), statementRecordSchema)
    const recordKind = recordKinds.get(type)
    if (recordKind) this.checkRecord(entry, recordKind)
    if (type.startsWith('volume.')) this.followVolumes(entry)
    switch (type) {
      case 'workload.applied':
        this.rememberProgram(entry)
        break
      case 'decision.made':
      case 'decision.unloading':
        this.checkDecision(entry, leaf)
        break
      case 'decision.unsettled':
        if (entry.header) this.checkRequest(entry, 'place', entry.nodeId)
        break
      case 'place.accepted':
        this.checkAcceptance(entry)
        break
      case 'place.refused':
        if (entry.header) this.checkRequest(entry, 'place', this.node)
        this.end(decision)
        break
      case 'unload.accepted':
        this.checkUnload(entry)
        break
      case 'instance.started':
        this.checkStart(entry)
        break
      case 'instance.exited':
      case 'instance.fenced':
        if (entry.final) this.end(decision)
        break
      case 'exec.started':
        this.checkExec(entry)
    }
  }

  /** Asked by a rule that does not find the earlier entry which it needs. Counts the check as skipped if so. */
  private skipsIfPruned(): boolean {
    if (!this.whole) this.skipped++
    return !this.whole
  }

  private end(decision: unknown): void {
    this.live.delete(decision)
    if (!this.whole) this.ended.add(decision)
  }

  private checkTokens(entry: Entry): void {
    const broken =
      entry.type === 'token.created' || entry.type === 'token.revoked'
        ? this.tokens.take(entry, this.open('record', entry.record, tokenStatementSchema))
        : this.tokens.checkAuthor(entry)
    if (broken) throw new BerthError('forged', broken)
  }

  private followVolumes({ type, volume, volumes, freed }: Entry): void {
    if (type === 'volume.frozen') for (const name of listOf(volumes)) this.frozen.add(name)
    for (const name of type === 'volume.deleted' ? [volume] : listOf(freed)) this.frozen.delete(name)
  }

  private rememberProgram(entry: Entry): void {
    if (this.programs.size >= programsKept) [this.earlierPrograms, this.programs] = [this.programs, new Map()]
    this.programs.set(entry.template, programOf(entry))
  }

  private checkDecision(entry: Entry, leaf: string): void {
    const { index, uid, decision, slot, nodeId, workload, epoch, generation, template } = entry
    const facts = [leaf, uid, decision, slot, nodeId]
    if (entry.type === 'decision.unloading') {
      this.references.addDecision({ index, facts: ['unload', ...facts] })
      return
    }
    const own = (): string | undefined => ((entry.command ?? entry.image) === undefined ? undefined : programOf(entry))
    const program = this.programs.get(template) ?? this.earlierPrograms.get(template) ?? own()
    this.references.addDecision({ index, facts: ['place', ...facts, workload, epoch, generation, template], program })
    ensure(this.members.get(this.node)?.role === 'peer', 'is a decision, and its node is not a peer')
    if (epoch === 1 || (!this.claimed.has(uid) && this.skipsIfPruned())) return
    ensure(this.claimed.get(uid) === epoch, 'is a decision under an epoch that its node had not claimed')
  }

  private checkAcceptance(entry: Entry): void {
    this.live.set(entry.decision, subjectOf(entry))
    this.checkRequest(entry, 'place', this.node)
    ensure(!this.tombstoned.has(entry.decision), 'accepts a place after its unload')
    ensure(!listOf(entry.volumes).some((name) => this.frozen.has(name)), 'accepts a place on a volume that it gave up')
  }

  private checkUnload(entry: Entry): void {
    if (entry.header) this.checkRequest(entry, 'unload', this.node)
    else if (entry.record) this.checkRecord(entry, 'tombstone')
    if (entry.known === false) this.tombstoned.add(entry.decision)
  }

  private checkStart(entry: Entry): void {
    const { decision } = entry
    const accepted = this.live.get(decision)
    const isUnknown = accepted === undefined && !this.ended.has(decision) && !this.tombstoned.has(decision)
    if (isUnknown && this.skipsIfPruned()) return
    ensure(accepted === subjectOf(entry), 'starts an instance with no accepted place that is open')
  }

  private checkExec(entry: Entry): void {
    const { signer, value } = this.open('record', entry.record, sessionStatementSchema)
    const signed = [value.host, value.instance, value.exec, value.command]
    const logged = [this.node, entry.decision, entry.exec, entry.command]
    ensure(JSON.stringify(signed) === JSON.stringify(logged), 'holds a signed record that says something else')
    ensure(entry.actor?.id === signer, wrongActor)
  }

  private checkRequest(entry: Entry, method: 'place' | 'unload', host: unknown): void {
    const { signer, value } = this.open('request', entry.header, requestHeaderSchema)
    const { about } = value
    ensure(this.members.get(signer)?.role === 'peer', `holds a request whose signer is no peer, so may not ${method}`)
    ensure(value.method === method && value.to === host, `holds a request that is no ${method} for its host`)
    ensure(about !== undefined, 'holds a request that names no decision')
    const { uid, decision, slot, epoch, generation, template } = about
    ensure(uid === entry.uid && decision === entry.decision, 'holds the request of another decision')
    ensure(slot === entry.slot, 'holds the request for another slot')
    ensure(host !== this.node || entry.type === 'decision.unsettled' || entry.actor?.id === signer, wrongActor)
    const facts: unknown[] = [method, about.entry.hash, uid, decision, slot, host]
    if (method === 'place') facts.push(entry.workload, epoch, generation, template)
    const accepts = entry.type === 'place.accepted'
    const program = accepts ? programOf(entry) : undefined
    this.references.addRequest(entry.index, signer, { index: about.entry.index, facts, program }, accepts)
  }

  private checkRecord(entry: Entry, kind: string): void {
    const { signer, value } = this.open('record', entry.record, statementSchema)
    const { node, uid = entry.uid, counter = entry.epoch } = value
    const same = value.kind === kind && node === entry.nodeId && uid === entry.uid && counter === entry.epoch
    ensure(same, 'holds a signed record that says something else')
    ensure(entry.actor?.id === (value.by ?? signer), wrongActor)
    if (kind === 'claim' && signer === this.node) this.claimed.set(uid, counter)
    if (kind === 'tombstone' && this.claimed.has(uid)) this.deleted.add(uid)
    if (node === undefined) return
    const { members } = this
    if (kind === 'admission' && node === this.node) this.isAdmitted = true
    // A peer signs each forget again, with the longest checkpoint that it has, and logs only the first.
    const signsToo = kind === 'forget' && this.isAdmitted && members.get(this.node)?.role === 'peer'
    const record = { kind, node, signer: signsToo ? this.node : undefined }
    if (!members.lists(record)) this.missingFromRoster.push(record)
    if (members.lists({ kind, node })) return
    const isByPeer = members.get(signer)?.role === 'peer' && !members.isOut(signer)
    if (kind === 'forget' && isByPeer && !members.isOut(this.node)) this.missingForgets.set(node, entry.index)
  }

  /** Has the signature checked just as the node that logged it did. */
  private open<T>(domain: Domain, encoded: unknown, schema: z.ZodType<T>): Signed<T> {
    ensure(typeof encoded === 'string', `lacks its signed ${domain}`)
    this.signatures++
    const later: Verify = (...signature) => {
      this.checkSignature(signature, `holds a ${domain} that is not good: the signature does not match`)
      return true
    }
    try {
      return verifyInPlace(later, this.members.mesh, domain, fromBase64(encoded), schema)
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      throw new BerthError('forged', `holds a ${domain} that is not good: ${error.message}`)
    }
  }
}

const wrongActor = 'names an actor other than the one who signed'

function ensure(condition: boolean, otherwise: string): asserts condition {
  if (!condition) throw new BerthError('forged', otherwise)
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : []
}

function subjectOf({ workload, uid, slot }: Entry): string {
  return textOf([workload, uid, slot])
}

function programOf({ command, image, files }: Entry): string {
  return digestOf([command, image, files])
}
