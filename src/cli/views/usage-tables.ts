import type { InstanceUsage, MeteredResource, NodeUsage, Use } from '../../model/usage.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { listSome } from '../../util/list-some.ts'
import { formatBytes } from '../../util/quantity.ts'
import { type Cell, type Columns, printTable } from '../table.ts'
import { note, print, warn } from '../terminal.ts'

export const sortOrders = ['cpu', 'memory', 'name'] as const

export interface UsageLayout {
  sort: (typeof sortOrders)[number]
  limit?: number
  /** Only the table of nodes. */
  nodes?: boolean
  /** The height of a terminal that it must fit in. */
  screenRows?: number
}

type Row = Record<MeteredResource, Use>

const mostCauses = 10
/** From this share of what is reserved, an instance is about to be slowed or killed. */
const nearLimit = 0.9

function amount(resource: MeteredResource, value: number | null): Cell {
  if (value === null) return { text: 'unknown', colour: 'yellow' }
  return resource === 'cpu' ? (value / 1000).toFixed(value > 0 && value < 10 ? 3 : 2) : formatBytes(value)
}

function share({ used, reserved }: Use): Cell {
  if (used === null || !reserved) return undefined
  return { text: `${Math.round((100 * used) / reserved)}%`, colour: used >= nearLimit * reserved ? 'red' : undefined }
}

const nodeColumns: Columns<NodeUsage> = {
  NODE: ({ name }) => name,
  INSTANCES: ({ instanceCount }) => instanceCount ?? amount('cpu', null),
  CPU: ({ cpu }) => amount('cpu', cpu.used),
  'CPU-RESERVED': ({ cpu }) => amount('cpu', cpu.reserved),
  'CPU-CAPACITY': ({ cpu }) => amount('cpu', cpu.capacity),
  MEMORY: ({ memory }) => amount('memory', memory.used),
  'MEM-RESERVED': ({ memory }) => amount('memory', memory.reserved),
  'MEM-CAPACITY': ({ memory }) => amount('memory', memory.capacity),
  'MACHINE-CPU': ({ cpu }) => amount('cpu', cpu.machine),
  'MACHINE-MEM': ({ memory }) => amount('memory', memory.machine),
}

const instanceColumns: Columns<InstanceUsage> = {
  WORKLOAD: ({ workload }) => workload,
  SLOT: ({ slot }) => slot,
  NODE: ({ node }) => node,
  CPU: ({ cpu }) => amount('cpu', cpu.used),
  'CPU-RESERVED': ({ cpu }) => (cpu.reserved === 0 ? undefined : amount('cpu', cpu.reserved)),
  'CPU%': ({ cpu }) => share(cpu),
  MEMORY: ({ memory }) => amount('memory', memory.used),
  'MEM-RESERVED': ({ memory }) => (memory.reserved === 0 ? undefined : amount('memory', memory.reserved)),
  'MEM%': ({ memory }) => share(memory),
}

/** The rows come in order of name. What is unknown goes last. */
function sorted<T extends Row>(rows: T[], sort: UsageLayout['sort']): T[] {
  return sort === 'name' ? rows : rows.toSorted((a, b) => (b[sort].used ?? -1) - (a[sort].used ?? -1))
}

/** A line for each cause. A host whose instances are listed with a cause needs no line of its own. */
function causesOf(hosts: NodeUsage[]): string[] {
  const named = new LazyMap<string, string[]>(() => [])
  const causes = ({ cpu, memory }: Row): Set<string> => new Set([cpu, memory].flatMap(({ unknown }) => unknown ?? []))
  for (const host of hosts) {
    const listed = host.instances.flatMap((one) => [...causes(one)].map((cause) => ({ ...one, cause })))
    for (const { workload, slot, cause } of listed) named.of(cause).push(`${workload}/${slot}`)
    for (const own of causes(host)) if (!listed.some(({ cause }) => own.endsWith(cause))) named.of(own).push(host.name)
  }
  return [...named].map(([cause, names]) => `unknown for ${listSome(names, 3)}: ${cause}`)
}

/** The table of nodes, that of instances, and on stderr why anything is unknown. */
export function printUsage(hosts: NodeUsage[], { sort, limit, nodes: totalsOnly, screenRows }: UsageLayout): void {
  if (hosts.length === 0) {
    note('No instances match.')
    return
  }
  const byName = (a: InstanceUsage, b: InstanceUsage): number =>
    `${a.workload} ${a.slot}`.localeCompare(`${b.workload} ${b.slot}`, 'en', { numeric: true })
  const instances = hosts.flatMap((host) => host.instances).sort(byName)
  const causes = causesOf(hosts)
  const shownCauses = causes.slice(0, screenRows ? 2 : mostCauses)
  // Two headings, the gap, the note on what is cut, the cursor's line, and causes that may each take two.
  const room = screenRows ? Math.max(2, screenRows - 6 - 2 * shownCauses.length) : Number.POSITIVE_INFINITY
  const nodeRoom = screenRows ? Math.max(Math.ceil(room / 3), room - instances.length) : room
  const nodeRows = sorted(hosts, sort).slice(0, Math.min(nodeRoom, limit ?? nodeRoom))
  const instanceRows = sorted(instances, sort).slice(0, Math.min(room - nodeRows.length, limit ?? room))
  printTable(nodeRows, nodeColumns)
  if (instanceRows.length > 0) {
    print('')
    printTable(instanceRows, instanceColumns)
  } else if (!totalsOnly) note('There are no instances.')
  if (nodeRows.length + instanceRows.length < hosts.length + instances.length) {
    const ofInstances = instances.length > 0 ? `, and ${instanceRows.length} of ${instances.length} instances` : ''
    note(`That is ${nodeRows.length} of ${hosts.length} nodes${ofInstances}.`)
  }
  for (const cause of shownCauses) warn(cause)
  if (causes.length > shownCauses.length) warn(`${causes.length - shownCauses.length} more causes are in --json`)
}
