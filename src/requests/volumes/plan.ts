import type { Catalog } from '../../catalog/catalog.ts'
import type { Results } from '../../catalog/results.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import { deviceMismatch } from '../../model/device-fit.ts'
import { requireFeature } from '../../model/features.ts'
import { prohibition, shortfall, withInstance } from '../../model/fit.ts'
import { runsOn } from '../../model/image.ts'
import { isHost, type Load, type Member } from '../../model/node.ts'
import { matches } from '../../model/selector.ts'
import { runtimeOf } from '../../model/template.ts'
import { type Move, moveLimits } from '../../model/volume-move.ts'
import { isReadable, type ReadableWorkload, type Template, type Workload } from '../../model/workload.ts'
import { slotStates } from '../../protocol/slot-states.ts'
import { randomId } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'

export interface PlanComponents {
  env: Environment
  roster: Roster
  presence: Presence
  directory: Directory
  catalog: Catalog
  results: Results
  readSlicer: TimeSlicer
}

const volumesIn = ({ template }: ReadableWorkload): string[] => Object.keys(template.spec.volumes ?? {})

/** Works out what must go with a volume, and refuses a move after which some of that could not run. It changes nothing. */
export async function planMove(components: PlanComponents, volume: string, from: Member, to: Member): Promise<Move> {
  const { env, roster, presence, directory } = components
  if (!isHost(to)) throw new BerthError('invalid', `${to.name} runs nothing. Choose a peer or a worker`)
  requireFeature('apps', [from, to], (node) => directory.facts(node), 'moving a volume')
  const { volumes, workloads } = groupOf(volume, await workloadsOn(components, from))
  if (Math.max(volumes.length, workloads.length) > moveLimits.members) {
    const what = `${volumes.length} volumes and ${workloads.length} workloads`
    throw new BerthError('oversized', `${what} would have to move together, and at most ${moveLimits.members} can`)
  }
  for (const workload of workloads) {
    const why = whyStay(components, workload, from, to)
    if (why) throw new BerthError('conflict', `${workload.name} would have to move with "${volume}", but ${why}`)
  }
  const sharer = (await workloadsOn(components, to)).find((one) => volumesIn(one).some((v) => volumes.includes(v)))
  if (sharer) {
    const why = `${sharer.name} on ${to.name} names one of ${volumes.join(', ')} too, and would get that data`
    throw new BerthError('conflict', `${why}. Delete it, or give its volume another name`)
  }
  const self = roster.thisNode
  const owner = self.role === 'peer' ? self : roster.peers.find(({ id }) => presence.isWritable(id))
  if (!owner) throw new BerthError('unavailable', 'no peer can be reached, so nothing was moved. See: berth nodes')
  const ofProcesses = (name: string): boolean => {
    const users = workloads.filter((one) => volumesIn(one).includes(name))
    return users.length > 0 && users.every(({ template }) => runtimeOf(template.spec) === 'process')
  }
  return {
    id: randomId(env.random, 12),
    from: from.id,
    to: to.id,
    volumes: volumes.map((name) => ({ name, ofProcesses: ofProcesses(name) })),
    workloads: workloads.map(({ name, uid, version: { generation } }) => ({ name, uid, generation })),
    owner: owner.id,
    time: Math.floor(env.clock.wall()),
  }
}

/** What starts on the new host once the volumes have moved, if anything. */
export function restartedTemplate(workload: Workload | undefined): Template | undefined {
  if (!workload?.template || workload.version.suspended) return undefined
  const { kind, replicas } = workload.template.spec
  return kind === 'job' || replicas === 0 ? undefined : workload.template
}

/** Refuses a move to a host that has no room now for one instance of each service. */
export function requireCapacity({ catalog, directory, roster }: PlanComponents, move: Move, load: Load): void {
  let taken = load
  for (const { name, uid } of move.workloads) {
    const template = restartedTemplate(catalog.get(uid))
    if (!template) continue
    const facts = directory.facts(move.to)
    const why =
      shortfall(facts?.capacity ?? {}, taken, template.needs) ?? (facts && deviceMismatch(facts, template.needs))
    if (why) throw new BerthError('conflict', `${roster.nameOf(move.to)} has no room for ${name}: ${why}`)
    taken = withInstance(taken, template.needs, 1)
  }
}

/** Those that are pinned to the node alone, and the `system` workloads that run there. */
export async function workloadsOn(
  { catalog, directory, readSlicer }: Pick<PlanComponents, 'catalog' | 'directory' | 'readSlicer'>,
  node: Member,
): Promise<ReadableWorkload[]> {
  await catalog.index.ready(readSlicer)
  const found: ReadableWorkload[] = []
  const consider = ({ uid }: { uid: string }): void => {
    const workload = catalog.get(uid)
    if (!workload || catalog.tombstone(uid) || catalog.closings.isClosed(workload)) return
    const { nodes, kind } = workload.origin
    if (kind === 'system' ? nodes?.includes(node.id) === false : String(nodes) !== node.id) return
    if (!isReadable(workload)) {
      throw new BerthError('conflict', `${workload.name} was applied by a later release. Upgrade this node first`)
    }
    if (nodes?.length === 1 || matches(directory.labels(node.id), workload.template.selector)) found.push(workload)
  }
  for (const pages of [catalog.index.others(), catalog.index.jobs()]) {
    for await (const entries of pages) await readSlicer.map(entries, consider)
  }
  return found
}

/** A volume takes its users along, and each of those its other volumes and what is pinned there of its app. */
function groupOf(volume: string, candidates: ReadableWorkload[]): { volumes: string[]; workloads: ReadableWorkload[] } {
  const volumes = new Set([volume])
  const apps = new Set<string | undefined>()
  const workloads = new Set<ReadableWorkload>()
  for (let size = -1; size < workloads.size; ) {
    size = workloads.size
    for (const workload of candidates) {
      const { app } = workload.template.spec
      const ofApp = app !== undefined && apps.has(app) && workload.origin.nodes?.length === 1
      if (!ofApp && !volumesIn(workload).some((name) => volumes.has(name))) continue
      workloads.add(workload)
      apps.add(app)
      for (const name of volumesIn(workload)) volumes.add(name)
    }
  }
  return { volumes: [...volumes], workloads: [...workloads] }
}

function whyStay(components: PlanComponents, workload: ReadableWorkload, from: Member, to: Member): string | undefined {
  const { roster, directory, results } = components
  const { name, origin, version, template } = workload
  const { spec, selector } = template
  if (origin.nodes?.length !== 1) return `it runs on other nodes than ${from.name} too. Use "berth volume export"`
  if (origin.kind === 'job' && roster.thisNode.role !== 'peer') return "only a peer can keep a job's results. Ask one"
  const isActive = origin.kind === 'job' && !origin.scheduled && !version.suspended && !version.cancelled
  if (isActive && [...slotStates(workload, results.of(workload)).values()].includes('open')) {
    return `it has not finished. Wait for its end, or stop it: berth suspend ${name}`
  }
  // A host loads a pushed image only if it is built for that host's processor.
  const [built, wanted] = [from, to].map(({ id }) => directory.labels(id).arch)
  if (spec.push && built && wanted && !runsOn({ os: 'linux', architecture: built }, wanted)) {
    const remedy = `Delete it, move the volume, and apply it with an image built with --platform linux/${wanted}`
    return `its image was pushed for ${from.name}, which is ${built}, and ${to.name} is ${wanted}. ${remedy}`
  }
  const facts = directory.facts(to.id)
  const misfit =
    (!facts?.runtimes.includes(runtimeOf(spec)) && `it has no ${runtimeOf(spec)} runtime`) ||
    (!matches(directory.labels(to.id), selector) && 'it does not match the selector') ||
    (directory.settings(to.id).cordoned && 'it is cordoned') ||
    (facts && prohibition(facts, spec, { id: workload.author.id, name: roster.nameOf(workload.author.id) }))
  return misfit ? `${to.name} cannot run it: ${misfit}` : undefined
}
