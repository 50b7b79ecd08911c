import type { JSX } from 'preact'
import { isHost } from '../../model/roles.ts'
import type { NodeView, WorkloadView } from '../../model/views.ts'
import { Badge, Labels, Message, Panel } from '../components/basics.tsx'
import { type Column, Table, useListing } from '../components/lists.tsx'
import { NodeUse, UnknownUse } from '../components/usage.tsx'
import { hrefOf } from '../data/location.ts'
import type { MeshState } from '../data/mesh.ts'
import { type UsageState, useUsage } from '../data/usage.ts'
import { nodeStatus, urgency, workloadStatus } from '../status.ts'
import { Decisions } from './decisions.tsx'
import { Devices } from './devices.tsx'
import { Queue } from './queue.tsx'
import { Quotas } from './quotas.tsx'
import { linkWords } from './topology.tsx'

/** Every node has these, and its own page shows them. */
const usualLabels = ['name', 'os', 'arch']

function roleOf({ role, scope, ingress }: NodeView): string {
  return [role, scope && `scope ${scope}`, ingress && 'ingress'].filter(Boolean).join(', ')
}

const nodeColumns = (usage: UsageState): Column<NodeView>[] => [
  { title: 'Name', cell: ({ id, name }) => <a href={hrefOf({ view: 'node', key: id })}>{name}</a>, class: 'untitled' },
  { title: 'State', cell: (node) => <Badge {...nodeStatus(node)} /> },
  { title: 'Role', cell: roleOf, class: 'untitled' },
  { title: 'Link', cell: ({ link }) => linkWords[link], class: 'wide untitled' },
  { title: 'Instances', cell: (node) => isHost(node) && (node.online ? node.instances : '?') },
  { title: 'CPU', cell: (node) => <NodeUse node={node} resource="cpu" usage={usage} />, class: 'wide' },
  { title: 'Memory', cell: (node) => <NodeUse node={node} resource="memory" usage={usage} />, class: 'wide' },
  {
    title: 'Labels',
    cell: ({ labels, vouched }) => (
      <Labels labels={Object.entries(labels).filter(([key]) => !usualLabels.includes(key))} vouched={vouched} />
    ),
    class: 'wide text untitled',
  },
]

const troubleColumns: Column<WorkloadView>[] = [
  {
    title: 'Workload',
    cell: ({ name }) => <a href={hrefOf({ view: 'workload', key: name })}>{name}</a>,
    class: 'untitled',
  },
  { title: 'State', cell: (view) => <Badge {...workloadStatus(view)} /> },
  { title: 'Why', cell: (view) => <Message text={workloadStatus(view).message} />, class: 'text untitled' },
]

function Figure({ label, part, whole }: { label: string; part: number; whole?: number }): JSX.Element {
  return (
    <div>
      <dt>{label}</dt>
      <dd>
        {part.toLocaleString('en')}
        {whole !== undefined && <small>{` of ${whole.toLocaleString('en')}`}</small>}
      </dd>
    </div>
  )
}

export function Overview({ mesh }: { mesh: MeshState }): JSX.Element {
  const { nodes, workloads, instances, unsettled } = mesh
  const rank = (node: NodeView): number => urgency[nodeStatus(node).tone]
  const members = useListing(
    nodes.toSorted((a, b) => rank(a) - rank(b)),
    'nodes',
    25,
    (node) =>
      [
        node.name,
        roleOf(node),
        nodeStatus(node).word,
        ...Object.entries(node.labels).map((pair) => pair.join('=')),
      ].join(' '),
  )
  const usage = useUsage(
    members.shown.filter(isHost).map(({ id }) => id),
    { instances: false },
  )
  const all = workloads.value ?? []
  const troubled = all.filter((view) => urgency[workloadStatus(view).tone] <= urgency.warn)
  const troubles = useListing(troubled, 'workloads in trouble', 5, ({ name }) => name)
  const live = instances.filter(({ state }) => state !== 'exited')
  return (
    <>
      <h1 class="unseen">Overview</h1>
      <dl class="figures">
        <Figure
          label="Hosts ready"
          part={nodes.filter(({ ready }) => ready).length}
          whole={nodes.filter(isHost).length}
        />
        {workloads.value && (
          <>
            <Figure label="Instances healthy" part={live.filter(({ healthy }) => healthy).length} whole={live.length} />
            <Figure label="Workloads in trouble" part={troubled.length} whole={all.length} />
            <Figure label="Decisions unsettled" part={unsettled.length} />
          </>
        )}
      </dl>
      {troubled.length > 0 && (
        <Panel title="In trouble" tools={troubles.filter}>
          <Table rows={troubles.shown} columns={troubleColumns} keyOf={({ uid }) => uid} />
          {troubles.pager}
        </Panel>
      )}
      {workloads.value && <Queue />}
      <Panel title="Nodes" tools={members.filter}>
        <Table rows={members.shown} columns={nodeColumns(usage)} keyOf={({ id }) => id} />
        <UnknownUse rows={[...usage.nodes.values()]} usage={usage} />
        {members.pager}
      </Panel>
      <Devices mesh={mesh} />
      {workloads.value && <Quotas />}
      {workloads.value && <Decisions />}
    </>
  )
}
