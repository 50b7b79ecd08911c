import type { Controller } from '../../controller/controller.ts'
import type { Host } from '../../host/host.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Member } from '../../model/node.ts'
import { sha256 } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { SharedParts } from '../requests.ts'

export interface PruningParts extends SharedParts {
  host: Host | undefined
  controller: Controller | undefined
  slicer: TimeSlicer
}

/** The members that can hold anything of a workload, and the hash of their keys. */
export function holdersIn(roster: Roster): { members: Member[]; hash: string } {
  const members = roster.members.filter(({ role }) => role !== 'auditor')
  const keys = members.map(({ id }) => id).sort()
  return { members, hash: sha256(keys.join('')) }
}

/** The names in the `after` of workloads that may yet start something. Only a peer knows which those are. */
export async function awaitedNames({ catalog, controller, slicer }: PruningParts): Promise<Set<string>> {
  const lists = await slicer.map(controller?.active.keys() ?? [], (uid) => {
    const { template, previous } = catalog.get(uid) ?? {}
    return [template?.spec.after ?? [], previous?.spec.after ?? []]
  })
  return new Set(lists.flat(2))
}
