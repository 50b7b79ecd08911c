import type { BerthClient } from '../../api/client.ts'
import { type Conversion, type Placement, unchosenHost } from '../../compose/convert.ts'
import { timing } from '../../model/limits.ts'
import type { Spec } from '../../model/spec.ts'
import { resourcesOf } from '../../model/template.ts'
import type { VolumeList } from '../../model/transfers.ts'
import type { Explanation } from '../../model/views.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { note, warn } from '../terminal.ts'

/** What the mesh has of a project. */
export interface Deployed {
  /** Its workloads, by name. */
  specs: Map<string, Spec>
  /** Absent if the project has no volume, or this node may not ask. */
  volumes?: VolumeList
}

const nodesShown = 10

export async function listVolumes(client: BerthClient): Promise<VolumeList | undefined> {
  try {
    return await client.call('GET /v1/volumes', { timeoutMs: 6 * timing.cliMs })
  } catch (error) {
    if (hasCode(error, 'forbidden')) return undefined
    throw error
  }
}

/** Undefined if it is not known. */
export function holdsVolume({ volumes }: Deployed, host: string | undefined, volume: string): boolean | undefined {
  if (!volumes || host === undefined || volumes.silent.includes(host)) return undefined
  return volumes.volumes.some(({ name, node }) => name === volume && node === host)
}

function nodeOf(spec: Spec | undefined): string | undefined {
  return spec?.nodes?.length === 1 ? spec.nodes[0] : undefined
}

export function commonestHost(specs: (Spec | undefined)[]): string | undefined {
  const hosts = specs.flatMap((spec) => nodeOf(spec) ?? [])
  return lowest(hosts, (host) => [-hosts.filter((other) => other === host).length, host])
}

/** A workload that exists stays where it is, which after a move of its volume may not be the project's host. */
export function placementOn(host: string | undefined, { specs, volumes }: Deployed): Placement {
  return {
    hostOf: (name) => nodeOf(specs.get(name)) ?? host ?? unchosenHost,
    specs: [...specs.values()],
    hasVolume: (name) => volumes?.volumes.some((volume) => volume.name === name) ?? false,
  }
}

/** The host of the project's new workloads: where its others are, or else its data, or else the planner's choice. */
export async function chooseHost(
  client: BerthClient,
  conversion: Conversion,
  deployed: Deployed,
  { node: given, dryRun }: { node?: string; dryRun?: boolean },
): Promise<string | undefined> {
  const pinned = conversion.workloads.filter(({ service }) => !service.placesItself).map(({ spec }) => spec)
  const app = pinned[0]?.app
  if (app === undefined) {
    if (given) warn('--node is ignored: x-berth places every service')
    return undefined
  }
  const stored = pinned.map(({ name }) => deployed.specs.get(name))
  const named = new Set(conversion.workloads.map(({ spec }) => spec.name))
  const present =
    commonestHost(stored) ?? commonestHost([...deployed.specs.values()].filter(({ name }) => !named.has(name)))
  if (present !== undefined) {
    if (given !== undefined && given !== present && !stored.some((spec) => nodeOf(spec) === given)) {
      const remedy = `Leave --node out. To move it: berth volume move NAME --to ${given}, or with no data to keep: berth delete --app ${app}`
      throw new BerthError('conflict', `${app} is on ${present}, and a project keeps its host. ${remedy}`)
    }
    const host = given ?? present
    for (const spec of stored)
      if (spec && (nodeOf(spec) ?? host) !== host) note(`${spec.name} stays on ${nodeOf(spec)}`)
    return host
  }
  const wanted = new Set(pinned.flatMap((spec) => Object.keys(spec.volumes ?? {})))
  // A copy that a move has left behind has a state, and does not count.
  const held = deployed.volumes?.volumes.filter((volume) => wanted.has(volume.name) && !('state' in volume))
  const holders = [...new Set(held?.map(({ node }) => node))]
  if (given === undefined && holders.length > 1)
    throw new BerthError('conflict', `volumes of ${app} are on ${holders.join(' and ')}. Choose its host with --node`)
  const host = await bestHost(client, app, pinned, given ?? holders[0])
  if (given === undefined)
    note(`${app} ${dryRun ? 'would go' : 'goes'} on ${host}${holders.length > 0 ? ', which has its volumes' : ''}`)
  return host
}

/** The specs as far as they decide where they can run. The first asks for the resources of all, and a quota may require the others' own. */
function probesOf(specs: Spec[], only: string | undefined): Spec[] {
  const total: Record<string, number> = {}
  for (const spec of specs) {
    for (const [kind, amount] of Object.entries(resourcesOf(spec)))
      total[kind] = (total[kind] ?? 0) + amount * (spec.replicas ?? 1)
  }
  const resources = { ...total, ...(total.cpu && { cpu: total.cpu / 1000 }) }
  const first = specs.findIndex(({ replicas }) => replicas !== 0)
  return specs.map(({ volumes, files, fileMounts, push, after, connect, ...spec }, at) => ({
    ...spec,
    nodes: only === undefined ? undefined : [only],
    resources: at === first ? resources : spec.resources,
  }))
}

async function bestHost(client: BerthClient, app: string, specs: Spec[], only: string | undefined): Promise<string> {
  const planned = await client.call('POST /v1/workloads', { body: probesOf(specs, only), query: { dryRun: true } })
  const verdicts = planned.flatMap(({ name, plan }) => plan?.nodes.map((verdict) => ({ ...verdict, name })) ?? [])
  // A host that was named may be away or full for now, but a project must not be tied to one that can never run it.
  const bars = ({ eligible, reason }: Explanation['nodes'][number]): boolean =>
    !eligible && (only === undefined || reason === 'NoMatch' || reason === 'AdapterMissing')
  const candidates = only === undefined ? [...new Set(verdicts.map(({ node }) => node))] : [only]
  const barsOn = (host: string): typeof verdicts => verdicts.filter((verdict) => verdict.node === host && bars(verdict))
  const best = candidates.find((host) => barsOn(host).length === 0)
  if (best !== undefined) return best
  const lines = candidates.slice(0, nodesShown).flatMap((host) => {
    const reasons = new Map(barsOn(host).map(({ name, message }) => [message, name]))
    return [...reasons].map(([message, name]) => `  ${host}, for ${name}: ${message}`)
  })
  throw new BerthError(
    'unavailable',
    [`${only ?? 'no host'} can${only ? 'not' : ''} run all of ${app}, so nothing was applied:`, ...lines].join('\n'),
  )
}
