import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { compareRanks } from '../../util/hash.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Inspected, Inspector } from './inspector.ts'
import type { WorkloadFilter, WorkloadSelector } from './workload-selector.ts'

export interface Paging {
  /** The list ends after this many, and those that share the last one's place in the order. */
  limit?: number
  /** Where the last page ended: a workload's name, or an instance's `WORKLOAD/SLOT`. */
  after?: string
}

/** A list that is read as it is sent, so that its length costs no memory. */
export interface Listing<T> {
  pages: AsyncIterable<T[]> | T[][]
  /** How many finished jobs the filter left out. */
  omittedJobs?: number
}

export interface ListingsComponents {
  readSlicer: TimeSlicer
  selector: WorkloadSelector
  inspector: Inspector
  /** Set on a worker, which knows of no workloads but lists what it runs itself. */
  ownInstances?: () => InstanceView[]
}

/** Lists workloads in order of name, and instances by workload and then slot. */
export class Listings {
  constructor(private readonly components: ListingsComponents) {}

  async workloads({ limit, after, ...filter }: WorkloadFilter & Paging = {}): Promise<Listing<WorkloadView>> {
    const { selector, inspector, readSlicer } = this.components
    const { entries, omittedJobs } = await selector.select(filter, after)
    const views = (page: Inspected[]): Promise<WorkloadView[]> =>
      readSlicer.map(
        page.filter(({ workload }) => workload.name !== after),
        (one) => inspector.view(one),
      )
    return { omittedJobs, pages: paged(inspector.pages(entries), views, limit, ({ name }) => name) }
  }

  async instances({ limit, after = '', ...filter }: WorkloadFilter & Paging = {}): Promise<Listing<InstanceView>> {
    const { selector, inspector, ownInstances } = this.components
    const [afterName = '', afterSlot] = after.split('/')
    const isLater = ({ workload, slot }: InstanceView): boolean =>
      workload === afterName
        ? afterSlot !== undefined && slot > (typeof slot === 'number' ? Number(afterSlot) : afterSlot)
        : workload > afterName
    const ordered = (instances: InstanceView[]): InstanceView[] =>
      instances.filter(isLater).sort((a, b) => compareRanks([a.workload, a.slot], [b.workload, b.slot]))
    const placeOf = ({ workload, slot }: InstanceView): string => `${workload}/${slot}`
    if (ownInstances) {
      if (filter.app !== undefined)
        throw new BerthError('forbidden', 'a worker does not list by app. Leave that out, or ask on a peer or a client')
      const { workload: name, prefix = '' } = filter
      const own = ownInstances().filter(({ workload }) =>
        name === undefined ? workload.startsWith(prefix) : workload === name,
      )
      return { pages: paged([own], ordered, limit, placeOf) }
    }
    const { entries, omittedJobs } = await selector.select(filter, afterName)
    const views = (page: Inspected[]): InstanceView[] => ordered(page.flatMap(({ found }) => found?.instances ?? []))
    return { omittedJobs, pages: paged(inspector.pages(entries, { instances: true }), views, limit, placeOf) }
  }
}

export async function collect<T>({ pages }: Listing<T>): Promise<T[]> {
  const all: T[][] = []
  for await (const page of pages) all.push(page)
  return all.flat()
}

/** Items that share a place are never parted, since the next page would start after all of them. */
async function* paged<Page, T>(
  source: AsyncIterable<Page> | Page[],
  itemsOf: (page: Page) => T[] | Promise<T[]>,
  limit: number | undefined,
  placeOf: (item: T) => string,
): AsyncGenerator<T[]> {
  let room = limit ?? Number.POSITIVE_INFINITY
  for await (const page of source) {
    const items = await itemsOf(page)
    const last = items[room - 1]
    if (last !== undefined) {
      yield items.filter((item, at) => at < room || placeOf(item) === placeOf(last))
      return
    }
    room -= items.length
    yield items
  }
}
