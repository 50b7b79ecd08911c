import { isKind, type Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Member, NodeId } from '../model/node.ts'
import { readWorkload, type Template, templateIn, type Workload } from '../model/workload.ts'
import { provesPlacement, type Subject } from '../protocol/placement.ts'
import { BerthError } from '../util/errors.ts'
import { type About, requestHeaderSchema } from '../wire/frames.ts'
import type { MessageSigner } from '../wire/signing.ts'
import { authorRights, provesAuthors } from './authors.ts'

export interface Placement {
  about: About
  /** It may have been forgotten since. */
  placedBy: Member
}

/** Reads a host's `evidence`, the signed header of a `place`, if it proves what the host says. Throws if it is forged. */
export function verifyPlacement(
  { messageSigner, roster }: { messageSigner: MessageSigner; roster: Roster },
  host: NodeId,
  evidence: Uint8Array,
  claimed: Partial<Subject> = {},
): Placement | undefined {
  const { signer, value: header } = messageSigner.verify('request', evidence, requestHeaderSchema)
  const placedBy = roster.known(signer)
  const proved = provesPlacement({ ...header, signerRole: placedBy?.role }, host, claimed)
  return proved && placedBy && header.about ? { about: header.about, placedBy } : undefined
}

export interface Placed extends Placement {
  workload: Workload
  template: Template
  author: Member
}

/**
 * The same for a host that also shows the signed workload, which must have the spec that the header names. It does not
 * show that the instance still lives.
 */
export function openPlacement(
  { messageSigner, records, roster }: { messageSigner: MessageSigner; records: Records; roster: Roster },
  host: Member,
  proof: { evidence: Uint8Array; version: Uint8Array },
): Placed {
  const placement = verifyPlacement({ messageSigner, roster }, host.id, proof.evidence)
  if (!placement) throw new BerthError('forbidden', `no peer has placed this on ${host.name}`)
  const { about, placedBy } = placement
  const record = records.open(proof.version)
  const workload = isKind(record, 'workload') ? readWorkload(record) : undefined
  const template = templateIn(workload, about.template)
  if (workload?.uid !== about.uid || !template)
    throw new BerthError('forbidden', 'the workload is not the one that was placed')
  const author = provesAuthors(records, workload) && authorRights(roster, workload, template)
  if (!author) throw new BerthError('forbidden', `whoever applied ${workload.name} is not known here`)
  return { about, placedBy, workload, template, author }
}
