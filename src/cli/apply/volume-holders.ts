import type { BerthClient } from '../../api/client.ts'
import type { Spec } from '../../model/spec.ts'
import { volumeMountsOf } from '../../model/template.ts'
import type { WorkloadView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { deadline } from '../retry.ts'
import { note } from '../terminal.ts'
import { watchWorkload } from '../watch-workload.ts'
import { prune } from './prune.ts'

/** A workload that has left the file, with a volume that `taker` is about to get, as when a service is renamed. */
export interface Holder {
  view: WorkloadView
  volume: string
  taker: string
  /** Whether `taker` would write to it. */
  writes: boolean
}

const defaultWaitMs = 5 * 60_000

const hasVolume = (view: WorkloadView | undefined, volume: string): boolean =>
  Object.hasOwn(view?.spec.volumes ?? {}, volume)

/** One that is being deleted counts, since it may still run. */
export async function findHolders(client: BerthClient, specs: Spec[], spared: string[]): Promise<Holder[]> {
  const apps = new Set<unknown>(specs.flatMap(({ app }) => app ?? []))
  if (apps.size === 0 || !specs.some(({ volumes }) => volumes)) return []
  const all = await client.call('GET /v1/workloads')
  const stored = new Map(all.map((view) => [view.name, view]))
  const kept = new Set([...specs.map(({ name }) => name), ...spared])
  const added = specs.flatMap((spec) =>
    volumeMountsOf(spec)
      .filter(({ name }) => !hasVolume(stored.get(spec.name), name))
      .map(({ name, readOnly }) => ({ volume: name, taker: spec.name, writes: !readOnly })),
  )
  return all.flatMap((view) => {
    if (!apps.has(view.spec.app) || kept.has(view.name)) return []
    const shared = added.filter(({ volume }) => hasVolume(view, volume))
    const mount = shared.find(({ writes }) => writes) ?? shared[0]
    return mount ? [{ view, ...mount }] : []
  })
}

export function describeHolder({ view, volume, taker }: Holder): string {
  const remedy = `Add --prune, or first run: berth delete ${view.name} --wait`
  return `${view.name} is not in the file, and still has the volume ${volume}, which ${taker} would write to. ${remedy}`
}

/** Resolves once they are gone. */
export async function removeHolders(client: BerthClient, holders: Holder[], waitMs = defaultWaitMs): Promise<void> {
  for (const { view, volume, taker } of holders) {
    if (!view.deleting) await prune(client, view, 'the file was not applied, since')
    note(`waiting for ${view.name} to be deleted, before ${taker} gets the volume ${volume}`)
  }
  const signal = deadline(waitMs)
  for (const { view, volume } of holders) {
    for await (const _ of watchWorkload(client, view, signal));
    if (!signal.aborted) continue
    const why = `${view.name} is still being deleted and may be using the volume ${volume}`
    const remedy = `Apply it again once that is gone. See: berth get ${view.name}`
    throw new BerthError('outcome-unknown', `the time ran out, and the file was not applied: ${why}. ${remedy}`)
  }
}
