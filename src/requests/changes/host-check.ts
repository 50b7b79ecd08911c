import type { HostNames } from '../../catalog/host-names.ts'
import { type IngressNodesParts, ingressNodes } from '../../mesh/ingress-nodes.ts'
import { ingressLimits } from '../../model/ingress.ts'
import { isTrusted, mayUse } from '../../model/node.ts'
import { routesOf } from '../../model/routes.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { findTakenHosts } from '../../wire/ingress.ts'
import type { Authorizer } from '../authorizer.ts'
import type { PeerClient } from '../peer-client.ts'
import type { Draft } from './version-builder.ts'

export interface HostCheckComponents extends IngressNodesParts {
  hostNames: HostNames
  authorizer: Authorizer
  peers: PeerClient
  writeSlicer: TimeSlicer
}

/** Refuses drafts that claim a host name which the principal was not given, or which another app has. */
export async function checkHosts(components: HostCheckComponents, drafts: Draft[]): Promise<void> {
  const { hostNames, authorizer, peers, writeSlicer } = components
  const { self } = authorizer
  const wanted = drafts.flatMap((draft) => routesOf(draft.template?.spec).map(({ host }) => ({ host, draft })))
  if (wanted.length === 0) return
  await hostNames.ready(writeSlicer)
  // One that has lost a name in a split may still be changed in other ways.
  const added = wanted.filter(({ host, draft }) => !hostNames.claimsTo(host).some(({ uid }) => uid === draft.uid))
  if (added.length === 0) return
  if (new Set([...hostNames.hosts(), ...added.map(({ host }) => host)]).size > ingressLimits.names) {
    throw new BerthError('conflict', `a mesh has at most ${ingressLimits.names} host names. Remove some first`)
  }
  const hosts = [...new Set(added.map(({ host }) => host))]
  const answers = isTrusted(self) ? [] : await peers.askAll(findTakenHosts, { hosts })
  const hidden = new Set(answers.flatMap(({ taken }) => taken))
  const inBatch = new Set(drafts.map(({ uid, recreates }) => recreates?.uid ?? uid))
  const hasIngress = ingressNodes(components).length > 0
  for (const { host, draft } of added) {
    const { name, template, warnings } = draft
    const taken = (by: string, remedy: string): BerthError =>
      new BerthError('conflict', `${name}: the host name ${host} belongs to ${by}. ${remedy}`)
    const twin = wanted.find((other) => other.host === host && other.draft !== draft)
    if (twin)
      throw new BerthError('invalid', `${name} and ${twin.draft.name} both have the host name ${host}. Keep one`)
    if (hidden.has(host) || hostNames.claimsTo(host).some(({ workload }) => !mayUse(self, workload)))
      throw taken(`a workload outside the scope of ${self.name}`, 'Choose another')
    for (const rival of hostNames.claimsTo(host).filter(({ uid }) => !inBatch.has(uid))) {
      if (rival.app === undefined || rival.app !== template?.spec.app) {
        const owner = rival.app === undefined ? rival.workload : `${rival.workload}, of the app ${rival.app}`
        throw taken(owner, 'Take it out there first, or choose another')
      }
      warnings.push(`${name}: ${rival.workload} has ${host} too. The older of them serves it, until it gives it up`)
    }
    if (!hasIngress) warnings.push(`${name}: ${host} is not served until there is an ingress node. See docs/ingress.md`)
  }
}
