import type { JSX } from 'preact'
import type { MeteredResource } from '../../model/usage.ts'
import type { InstanceView } from '../../model/views.ts'
import { Badge, Empty, Message, Panel } from '../components/basics.tsx'
import { type Column, Table, useListing } from '../components/lists.tsx'
import { InstanceUse, UnknownUse } from '../components/usage.tsx'
import { hrefOf } from '../data/location.ts'
import { useUsage } from '../data/usage.ts'
import { instanceStatus, urgency } from '../status.ts'

const others: Record<'node' | 'workload', Column<InstanceView>> = {
  node: { title: 'Node', cell: ({ node, nodeId }) => <a href={hrefOf({ view: 'node', key: nodeId })}>{node}</a> },
  workload: {
    title: 'Workload',
    cell: ({ workload }) => <a href={hrefOf({ view: 'workload', key: workload })}>{workload}</a>,
    class: 'untitled',
  },
}

function portsOf({ ports }: InstanceView): string {
  return Object.entries(ports)
    .map(([name, port]) => `${name}:${port}`)
    .join(' ')
}

function valuesOf({ matrix }: InstanceView): string | undefined {
  return (
    matrix &&
    Object.entries(matrix)
      .map(([name, value]) => `${name}=${value}`)
      .join('\n')
  )
}

function mayRun({ state }: InstanceView): boolean {
  return state === 'running' || state === 'stopping' || state === 'unknown'
}

/** `naming` is what the instances do not have in common. */
export function Instances(props: { instances: InstanceView[]; naming: keyof typeof others }): JSX.Element {
  const { instances, naming } = props
  const rank = (instance: InstanceView): number => urgency[instanceStatus(instance).tone]
  const { shown, filter, pager } = useListing(
    instances.toSorted((a, b) => rank(a) - rank(b)),
    'instances',
    20,
    (one) => `${one.workload}/${one.slot} ${one.node} ${one.state} ${instanceStatus(one).word}`,
  )
  const running = shown.filter(mayRun)
  const usage = useUsage(
    running.map(({ nodeId }) => nodeId),
    { workload: naming === 'node' ? running[0]?.workload : undefined },
  )
  const use = (title: string, resource: MeteredResource): Column<InstanceView> => ({
    title,
    cell: (instance) => mayRun(instance) && <InstanceUse id={instance.id} resource={resource} usage={usage} />,
    class: 'wide',
  })
  const measured = running.map(({ id, workload, slot }) => ({
    ...usage.instances.get(id),
    name: `${workload}/${slot}`,
  }))
  const columns: Column<InstanceView>[] = [
    { title: 'Slot', cell: (instance) => <span title={valuesOf(instance)}>{instance.slot}</span> },
    others[naming],
    { title: 'State', cell: (instance) => <Badge {...instanceStatus(instance)} /> },
    use('CPU', 'cpu'),
    use('Memory', 'memory'),
    { title: 'Restarts', cell: ({ restarts }) => restarts, class: 'wide' },
    { title: 'Ports', cell: portsOf, class: 'wide mono' },
    { title: 'Decision', cell: ({ decision }) => decision, class: 'wide mono dim' },
    { title: 'Note', cell: ({ message = '' }) => <Message text={message} />, class: 'text dim untitled' },
  ]
  return (
    <Panel title="Instances" tools={filter}>
      {instances.length > 0 ? <Table rows={shown} columns={columns} keyOf={({ id }) => id} /> : <Empty>None.</Empty>}
      <UnknownUse rows={measured} usage={usage} />
      {pager}
    </Panel>
  )
}
