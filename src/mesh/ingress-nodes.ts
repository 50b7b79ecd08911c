import { vouchedLabels } from '../model/labels.ts'
import type { Member, NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import type { Directory } from './directory.ts'
import type { Roster } from './roster.ts'

export interface IngressNodesParts {
  roster: Roster
  directory: Directory
}

/**
 * An ingress node can get certificates for every name, so a worker's own claim is not enough: a trusted member must
 * also have labelled it. A label in its own file does not count.
 */
export function isIngressNode({ roster, directory }: IngressNodesParts, id: NodeId): boolean {
  if (!directory.facts(id)?.ingress) return false
  const role = roster.member(id)?.role
  return role === 'peer' || (role === 'worker' && vouchedLabels(directory.labelSources(id)).ingress === 'true')
}

export function ingressNodes(parts: IngressNodesParts): Member[] {
  return parts.roster.hosts.filter(({ id }) => isIngressNode(parts, id))
}

export function requireIngressNode(parts: IngressNodesParts, { id, name }: Member): void {
  if (!isIngressNode(parts, id)) throw new BerthError('forbidden', `${name} is not an ingress node`)
}

export function describeUnlabelled(name: string): string {
  return `${name} is a worker, and serves names only once it is labelled. On a peer: berth node label ${name} ingress=true`
}
