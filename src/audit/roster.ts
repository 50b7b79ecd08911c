import type { Member, NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import type { Head } from '../wire/heads.ts'
import { isSoundKey, type Verify, verifyStrictly } from '../wire/keys.ts'
import { type Admission, type Forget, Membership, memberOf } from '../wire/membership.ts'
import { type RecordOf, recordSchema } from '../wire/records.ts'
import { type Signed, verifySigned } from '../wire/signing.ts'
import { prunedRosterFormat, rosterFormat } from './bundle.ts'
import { fromBase64, isSignedHead } from './checkpoint.ts'
import { provesFork } from './fork.ts'
import { plainText } from './lines.ts'

/** That a node was admitted, was forgotten, or has forked. */
export interface RosterRecord {
  kind: string
  node: NodeId
  /** The peer whose own forget is meant. Any will do without it. */
  signer?: NodeId
}

/** The roster of an export, with every signature in it checked back to the mesh id. */
export class ExportRoster {
  readonly mesh: string
  readonly forked = new Set<NodeId>()
  private readonly current: Membership
  /** Nodes whose admission was voided when the peer that admitted them was forgotten. */
  private readonly voided = new Map<NodeId, Member>()
  private readonly forgets: Forget[] = []

  constructor(text: string, trustedMesh: string | undefined, verify: Verify = verifyStrictly) {
    const [first = '', ...lines] = plainText(text).split('\n')
    const [format, mesh = ''] = first.split(' ')
    const isKnown = format === rosterFormat || format === prunedRosterFormat
    if (!isKnown || first !== `${format} ${mesh}` || !/^[0-9a-f]{32}$/.test(mesh) || lines.pop() !== '') {
      const later = !isKnown && /^berth-export\/v\d+$/.test(format ?? '')
      throw new BerthError('malformed', later ? 'it is of another format. Upgrade Berth' : 'it is not a roster')
    }
    if ((trustedMesh ?? mesh) !== mesh) throw new BerthError('other-mesh', `it is of mesh ${mesh}, not ${trustedMesh}`)
    this.mesh = mesh
    const admissions: Admission[] = []
    for (const line of lines) {
      const { value, ...signed } = verifySigned(verify, mesh, 'record', fromBase64(line), recordSchema)
      if (value.kind === 'admission') admissions.push({ ...signed, value, hash: sha256(signed.sealed) })
      else if (value.kind === 'forget') this.forgets.push({ ...signed, value })
      else if (value.kind === 'fork') this.addFork(verify, { ...signed, value })
      else throw new BerthError('malformed', `a ${value.kind} record does not belong in it`)
    }
    const beforeForgets = new Membership(mesh, admissions, [])
    if (
      admissions.length === 0 ||
      !admissions.every((one) => beforeForgets.isValid(one) && isSoundKey(one.value.node))
    ) {
      throw new BerthError('forged', 'an admission does not lead back to the founder')
    }
    for (const { signer, value } of this.forgets) {
      const signed = !value.checkpoint || isSignedHead(verify, mesh, value.node, value.checkpoint)
      if (beforeForgets.admitted.get(signer)?.value.role !== 'peer' || !signed) {
        throw new BerthError('forged', "a forget is not a peer's, or lists a checkpoint that was not signed")
      }
    }
    this.current = new Membership(mesh, admissions, this.forgets)
    for (const [node, admission] of beforeForgets.admitted) {
      if (!this.current.admitted.has(node)) this.voided.set(node, memberOf(admission))
    }
  }

  all(): Member[] {
    return [...[...this.current.admitted.values()].map(memberOf), ...this.voided.values()]
  }

  /** A present or former member. */
  get(node: NodeId): Member | undefined {
    const admission = this.current.admitted.get(node)
    return admission ? memberOf(admission) : this.voided.get(node)
  }

  has(node: NodeId): boolean {
    return this.current.admitted.has(node) || this.voided.has(node)
  }

  lists({ kind, node, signer }: RosterRecord): boolean {
    if (kind !== 'forget') return kind === 'fork' ? this.forked.has(node) : this.has(node)
    if (signer === undefined || this.isOut(signer) || this.forked.has(signer)) return this.isOut(node)
    return this.forgets.some((forget) => forget.signer === signer && forget.value.node === node)
  }

  nameOf(node: NodeId): string {
    return this.get(node)?.name ?? node.slice(0, 12)
  }

  isOut(node: NodeId): boolean {
    return !this.current.isMember(node)
  }

  /** The last checkpoints of a node that peers had seen when they forgot it. */
  checkpointsAtForget(node: NodeId): { by: NodeId; head: Head }[] {
    return this.forgets.flatMap(({ signer, value }) =>
      value.node === node && value.checkpoint ? [{ by: signer, head: value.checkpoint }] : [],
    )
  }

  /** How many entries of a log count. A forgotten node still has its key, so what it signs afterwards does not. */
  trustedSize(node: NodeId): number {
    if (!this.isOut(node)) return Number.POSITIVE_INFINITY
    return Math.max(0, ...this.checkpointsAtForget(node).map(({ head }) => head.size))
  }

  private addFork(verify: Verify, record: Signed<RecordOf<'fork'>>): void {
    if (!provesFork(verify, this.mesh, record)) throw new BerthError('forged', 'a fork record proves nothing')
    this.forked.add(record.value.node)
  }
}
