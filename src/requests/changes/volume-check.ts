import type { Catalog } from '../../catalog/catalog.ts'
import type { VolumeUse } from '../../catalog/volume-hosts.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { timing } from '../../model/limits.ts'
import { isTrusted, type NodeId } from '../../model/node.ts'
import { matches } from '../../model/selector.ts'
import type { VolumeView } from '../../model/transfers.ts'
import { parseOrigin } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Authorizer } from '../authorizer.ts'
import { askForVolumes, type VolumeListComponents, type VolumesByHost } from '../volumes/lists.ts'
import type { Draft } from './version-builder.ts'

// A volume stays on its host, so a workload that is made again elsewhere would start without its data.

export interface VolumeCheckComponents extends VolumeListComponents {
  roster: Roster
  directory: Directory
  catalog: Catalog
  authorizer: Authorizer
  writeSlicer: TimeSlicer
}

/** A volume that a draft has and its stored version lacks. */
interface NewVolume {
  draft: Draft
  volume: string
  /** Where the draft would run. */
  targets: NodeId[]
  uses: VolumeUse[]
  /** Whether there was a workload of its name before. */
  again: boolean
  /** Whether it would run where that one did. */
  stays: boolean
}

const namesShown = 3

/** Refuses a draft that would leave the data of an earlier workload of its name behind, and warns of any other's. */
export async function checkVolumes(components: VolumeCheckComponents, drafts: Draft[]): Promise<void> {
  const { roster, authorizer, writeSlicer } = components
  const withVolumes = drafts.filter(({ template }) => template?.spec.volumes)
  const volumes = (await writeSlicer.map(withVolumes, (draft) => newVolumesOf(components, draft))).flat()
  if (volumes.length === 0) return
  // Those whose answer decides are asked first, since in a large mesh the time may not do for all.
  const first = new Set(volumes.flatMap(({ targets, uses }) => [...targets, ...uses.flatMap((use) => use.nodes ?? [])]))
  const hosts = roster.hosts.toSorted((a, b) => Number(first.has(b.id)) - Number(first.has(a.id)))
  const answers = isTrusted(authorizer.self) ? await askForVolumes(components, hosts, timing.callMs) : new Map()
  for (const volume of volumes) checkVolume(components, volume, answers)
}

function newVolumesOf({ roster, directory, catalog, authorizer }: VolumeCheckComponents, draft: Draft): NewVolume[] {
  const { template } = draft
  if (!template?.spec.volumes) return []
  const stored = catalog.get(draft.uid)?.template?.spec.volumes ?? {}
  const { nodes, incarnation } = parseOrigin(draft.version.origin)
  const targets =
    nodes ?? roster.hosts.flatMap(({ id }) => (matches(directory.labels(id), template.selector) ? id : []))
  return Object.keys(template.spec.volumes).flatMap((volume) => {
    const uses = catalog.volumeHosts.of(draft.name, volume)
    const stays = uses.length > 0 && uses.every((use) => use.nodes?.some((node) => targets.includes(node)))
    // A volume may have been moved while no workload had it, which only the hosts know.
    const mayHaveMoved = draft.action === 'created' && isTrusted(authorizer.self)
    if ((stays && !mayHaveMoved) || Object.hasOwn(stored, volume)) return []
    return { draft, volume, targets, uses, again: incarnation > 1, stays }
  })
}

function checkVolume(
  { roster, authorizer }: VolumeCheckComponents,
  { draft, volume, targets, uses, again, stays }: NewVolume,
  answers: VolumesByHost,
): void {
  const listed = (node: NodeId): Omit<VolumeView, 'node'> | undefined => {
    const found = answers.get(node)?.volumes.find(({ name }) => name === volume)
    // As it will be once the workload that is to be recreated has gone.
    return found && draft.recreates ? { ...found, usedBy: found.usedBy.filter((name) => name !== draft.name) } : found
  }
  const held = (node: NodeId): { usedBy: string[] } | undefined =>
    listed(node)?.state === 'moved' ? undefined : listed(node)
  const [only, another] = targets
  if (only && !another && listed(only)?.state === 'moved') {
    const [here, there] = [roster.nameOf(only), listed(only)?.otherNode]
    const remedy = `Run it there, or move the volume back: berth volume move ${volume} --to ${here}`
    const why = `its volume "${volume}" was moved to ${there}`
    throw new BerthError('conflict', `${draft.name} cannot run on ${here}: ${why}. ${remedy}`)
  }
  if (stays && (targets.some(held) || !targets.every((node) => answers.has(node)))) return
  const others = targets.flatMap((node) => held(node)?.usedBy ?? []).filter((name) => name !== draft.name)
  const pinned = uses.flatMap(({ nodes = [] }) => nodes).filter((node) => !targets.includes(node))
  // One of that name that no other workload uses has been copied over.
  if (targets.some(held) && (others.length === 0 || !pinned.some(held))) return
  const names = (nodes: NodeId[]): string =>
    nodes
      .slice(0, namesShown)
      .map((node) => roster.nameOf(node))
      .join(', ') + (nodes.length > namesShown ? ` and ${nodes.length - namesShown} more` : '')
  const where = targets.length > 0 ? ` on ${names(targets)}` : ''
  const verb = targets.every((node) => answers.has(node)) ? 'would' : 'may'
  const empty = `${draft.name} ${verb} start${where} with ${others[0] ? `the volume "${volume}" of ${others[0]}` : `an empty volume "${volume}"`}`
  const refuse = (why: string, remedy: string): never => {
    throw new BerthError('conflict', `${empty}: ${why}. ${remedy}, or if empty is meant, add --empty-volumes`)
  }
  // Any unused volume may be its own if it has gone from its host, or with no record of its hosts, as after a `system`
  // workload or an earlier release.
  const anywhere = stays || (again && (uses.length === 0 || uses.some(({ nodes }) => !nodes)))
  const unused = [...answers.keys()].filter((node) => held(node)?.usedBy.length === 0).sort()
  const holders = [...new Set([...(stays ? [] : pinned.filter(held)), ...(anywhere ? unused : [])])]
  if (holders.length > 0)
    refuse(
      `its data is on ${names(holders)}`,
      `Run it there, or bring the data first with "berth volume move ${volume} --to NODE"`,
    )
  if (stays) return

  const isSilent = (node: NodeId): boolean => !answers.has(node) && !targets.includes(node)
  const ranAnywhere = uses.some((use) => use.volume !== undefined && !use.nodes)
  const silent = (ranAnywhere ? roster.hosts.map(({ id }) => id) : pinned).filter(isSilent)
  const away = silent.filter((node) => !roster.isOut(node))
  if (away.length > 0) {
    const why = isTrusted(authorizer.self) ? 'did not answer' : 'a client with a scope may not ask'
    const remedy = isTrusted(authorizer.self) ? 'Try again when it is back' : 'Apply it on a peer'
    refuse(`its data may be on ${names(away)}, which ${why}`, remedy)
  }
  if (silent.length > 0) {
    const remedy = `Restore the data to volumes/${volume} in the new host's state folder`
    refuse(`it last ran on ${names(silent)}, which was forgotten`, remedy)
  }
  if (unused.length > 0) {
    draft.warnings.push(
      `${draft.name} starts${where} with an empty volume "${volume}". An unused one of that name is on ${names(unused)}`,
    )
  }
}
