import type { Catalog } from '../../catalog/catalog.ts'
import { type IndexEntry, runsOnce } from '../../catalog/workload-index.ts'
import type { Replication } from '../../mesh/replication.ts'
import { requireUse } from '../../model/node.ts'
import type { Origin } from '../../model/workload.ts'
import { compareText } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Authorizer } from '../authorizer.ts'
import type { UnfinishedJobs } from './unfinished-jobs.ts'

export interface WorkloadFilter {
  /** Only the one of this name, which must exist. The other filters then do not apply. */
  workload?: string
  /** Only those whose spec has this `app`. */
  app?: string
  /** Only names that start with this. */
  prefix?: string
  /** Of the jobs that have finished, only this many: those that were created last. */
  finishedJobs?: number
}

export interface Selection {
  /** In order of name. */
  entries: AsyncIterable<IndexEntry[]> | IndexEntry[][]
  /** How many jobs `finishedJobs` left out, if it was given. */
  omittedJobs?: number
}

export interface WorkloadSelectorComponents {
  catalog: Catalog
  replication: Replication
  readSlicer: TimeSlicer
  authorizer: Authorizer
  unfinishedJobs: UnfinishedJobs
}

/** Picks the workloads of a listing from the index. The catalog may hold more than the principal's scope. */
export class WorkloadSelector {
  constructor(private readonly components: WorkloadSelectorComponents) {}

  /** `from` is the first name that is wanted. */
  async select({ workload, app, prefix: asked = '', finishedJobs }: WorkloadFilter, from = ''): Promise<Selection> {
    const { catalog, replication, readSlicer, authorizer, unfinishedJobs } = this.components
    const { scope = '' } = authorizer.self
    requireUse(authorizer.self, workload ?? scope)
    await replication.refresh()
    if (workload !== undefined) return { entries: [[authorizer.find(workload)]] }
    const prefix = scope.startsWith(asked) ? scope : asked
    if (!prefix.startsWith(scope)) return { entries: [], omittedJobs: finishedJobs === undefined ? undefined : 0 }
    if (app !== undefined) return this.withinApp(app, prefix, finishedJobs, from)
    if (finishedJobs === undefined) return { entries: catalog.index.byName(prefix, from) }
    await catalog.index.ready(readSlicer)
    const unfinished = await unfinishedJobs.find()
    const { newest, omittedJobs } = await this.newestFinished(
      new Set(unfinished.map(({ uid }) => uid)),
      prefix,
      finishedJobs,
    )
    const chosen = unfinished.concat(newest)
    for await (const page of catalog.index.others()) chosen.push(...page)
    const wanted = chosen.filter(({ name }) => name.startsWith(prefix) && name >= from)
    return { entries: [wanted.sort((a, b) => compareText(a.name, b.name))], omittedJobs }
  }

  /** An app is not fixed with a uid, so no index has it, and this reads the spec of every name with the prefix. */
  private async withinApp(
    app: string,
    prefix: string,
    finishedJobs: number | undefined,
    from: string,
  ): Promise<Selection> {
    const { catalog, readSlicer, unfinishedJobs } = this.components
    const members: (IndexEntry & { origin: Origin })[] = []
    for await (const page of catalog.index.byName(prefix)) {
      await readSlicer.map(page, (entry) => {
        const workload = catalog.get(entry.uid)
        if (workload?.template?.spec.app === app) members.push({ ...entry, origin: workload.origin })
      })
    }
    const wanted = members.filter(({ name }) => name >= from)
    if (finishedJobs === undefined) return { entries: [wanted] }
    await catalog.index.ready(readSlicer)
    const unfinished = new Set((await unfinishedJobs.find()).map(({ uid }) => uid))
    const finished = members.filter(({ uid, origin }) => runsOnce(origin) && !unfinished.has(uid))
    const omitted = new Set(finished.sort((a, b) => b.origin.time - a.origin.time).slice(finishedJobs))
    return { entries: [wanted.filter((entry) => !omitted.has(entry))], omittedJobs: omitted.size }
  }

  private async newestFinished(
    unfinished: Set<string>,
    prefix: string,
    count: number,
  ): Promise<{ newest: IndexEntry[]; omittedJobs: number }> {
    const { catalog, readSlicer } = this.components
    const newest: IndexEntry[] = []
    let finished = 0
    for await (const page of catalog.index.jobs()) {
      const found = await readSlicer.run(() =>
        page.filter(({ name, uid }) => name.startsWith(prefix) && !unfinished.has(uid)),
      )
      finished += found.length
      newest.push(...found.slice(0, count - newest.length))
      // With no prefix the rest need not be read to be counted.
      if (prefix === '' && newest.length === count) {
        finished = Math.max(finished, catalog.index.jobCount - unfinished.size)
        break
      }
    }
    return { newest, omittedJobs: finished - newest.length }
  }
}
