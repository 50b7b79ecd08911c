import { isAboutEngine } from '../../model/engine-warnings.ts'
import { isAboutNodeFile } from '../../model/node-file-warnings.ts'
import { isHost } from '../../model/roles.ts'
import type { NodeView } from '../../model/views.ts'
import { formatBytes } from '../../util/quantity.ts'
import type { Command } from '../command.ts'
import { type SelectorOption, selectNodes, selectorFlag } from '../node/selector.ts'
import { age, type Cell, type Columns, pairs, printList } from '../table.ts'
import { note, warn } from '../terminal.ts'

function stateOf({ online, ready, role, flagged }: NodeView): Cell {
  if (!online) return { text: 'offline', colour: 'red' }
  if (flagged) return { text: 'flagged', colour: 'red' }
  if (!isHost({ role })) return 'online'
  return ready ? { text: 'ready', colour: 'green' } : { text: 'not-ready', colour: 'yellow' }
}

/** No label's value can hold an asterisk. */
function labelsOf({ labels: { name: _, ...labels }, vouched = [] }: NodeView): string {
  return Object.entries(labels)
    .map(([key, value]) => `${key}=${value}${vouched.includes(key) ? '*' : ''}`)
    .join(',')
}

const columns: Columns<NodeView> = {
  NAME: ({ name }) => name,
  ROLE: ({ role }) => role,
  STATE: stateOf,
  INSTANCES: ({ instances }) => instances,
  SEEN: ({ online, lastSeen }) => (online ? 'now' : lastSeen && age(lastSeen)),
  VERSION: ({ version }) => version,
  LINK: ({ link }) => (link === 'direct' || link === 'relayed' ? link : undefined),
  RTT: ({ roundTripMs }) => (roundTripMs === undefined ? undefined : `${Math.round(roundTripMs)}ms`),
  RATE: ({ bytesPerSecond }) => (bytesPerSecond === undefined ? undefined : `${formatBytes(bytesPerSecond)}/s`),
  LABELS: labelsOf,
  SCOPE: ({ scope }) => scope,
  REASON: ({ reason }) => reason,
}

export const command: Command<SelectorOption> = {
  usage: 'nodes',
  summary: 'List the mesh',
  details:
    "LINK, RTT and RATE are of this node's link to each node: direct or relayed, its round trip, and the rate of its latest large transfer. " +
    'A label with * is vouched for: an invite or an operator has fixed it, and the node cannot change it.',
  options: [selectorFlag('only the nodes whose labels match')],
  examples: ['berth nodes', 'berth nodes --selector site=north'],
  async run(context, { selector }) {
    const all = await context.client.call('GET /v1/nodes')
    const nodes = selector === undefined ? all : selectNodes(all, selector)
    printList(context, nodes, columns, 'There are no nodes.')
    if (!context.json && nodes.some(({ vouched }) => vouched)) note('* vouched for: the node cannot change it')
    for (const { name, online, role, warnings, flagged, ignoredLabels } of nodes) {
      if (flagged) warn(`${name} is flagged: ${flagged.message}`)
      if (ignoredLabels)
        warn(`${name} claims ${pairs(ignoredLabels)}, which only an invite or "berth node label" can give it`)
      if (!online || !isHost({ role })) continue
      for (const warning of warnings.filter((text) => isAboutEngine(text) || isAboutNodeFile(text)))
        warn(`${name}: ${warning}`)
    }
  },
}
