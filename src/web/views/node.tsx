import type { ComponentChildren, JSX } from 'preact'
import { isHost } from '../../model/roles.ts'
import type { HoldUp, NodeView } from '../../model/views.ts'
import { Badge, Empty, Facts, Labels, Message, Panel, Placeholder, Title } from '../components/basics.tsx'
import { Action } from '../components/confirm.tsx'
import { type Column, Table, useListing } from '../components/lists.tsx'
import { NodeUse, Reserved, UnknownUse } from '../components/usage.tsx'
import { call } from '../data/api.ts'
import { polled, useLive } from '../data/live.ts'
import type { MeshState } from '../data/mesh.ts'
import { type UsageState, useUsage } from '../data/usage.ts'
import { age, amount, count, rate, sentence, span } from '../format.ts'
import { nodeStatus } from '../status.ts'
import { Devices } from './devices.tsx'
import { Instances } from './instances.tsx'
import { linkWords } from './topology.tsx'

function Accept({ node }: { node: NodeView }): JSX.Element {
  const effect = isHost(node) ? ' It takes work again, with the files and secrets of that work.' : ''
  return (
    <Action
      verb="Accept"
      subject={node.name}
      body={<p>{`It stays a member, and is no longer flagged.${effect} Accept only a node that you know.`}</p>}
      act={() =>
        call('POST /v1/nodes/:name/accept', { params: { name: node.id } }).then(() => `${node.name} is accepted.`)
      }
    />
  )
}

function Actions({ node }: { node: NodeView }): JSX.Element {
  const params = { name: node.id }
  return (
    <>
      {node.cordoned && !node.flagged && (
        <Action
          verb="Uncordon"
          subject={node.name}
          body={<p>It takes new work again, and any drain ends. What has left it does not come back.</p>}
          act={() => call('POST /v1/nodes/:name/uncordon', { params }).then(() => `${node.name} is uncordoned.`)}
        />
      )}
      {!node.draining && (
        <Action
          verb="Drain"
          subject={node.name}
          dangerous
          body={
            <p>
              {`It runs ${count(node.instances, 'instance')}. It takes no new work, its services move to other nodes, `}
              and its jobs are left to finish.
            </p>
          }
          act={() => call('POST /v1/nodes/:name/drain', { params }).then(() => `${node.name} is being drained.`)}
        />
      )}
    </>
  )
}

const holdUpColumns: Column<HoldUp>[] = [
  { title: 'Slot', cell: ({ workload, slot }) => `${workload}/${slot}` },
  { title: 'State', cell: ({ stuck }) => <Badge tone={stuck ? 'bad' : 'busy'} word={stuck ? 'stuck' : 'waiting'} /> },
  { title: 'Why', cell: ({ message }) => <Message text={message} />, class: 'text untitled' },
]

function Drain({ node }: { node: NodeView }): JSX.Element {
  const { value, failure } = useLive(
    node.id,
    polled((signal) => call('GET /v1/nodes/:name/drain', { params: { name: node.id }, signal })),
  )
  const holdUps = value?.holdUps.toSorted((a, b) => Number(b.stuck) - Number(a.stuck)) ?? []
  const { shown, filter, pager } = useListing(holdUps, 'slots', 10, ({ workload, slot }) => `${workload}/${slot}`)
  return (
    <Panel title="Drain" tools={filter}>
      {!value && <Placeholder failure={failure} />}
      {value?.done && <Empty>Done: it runs nothing, and the replacements are healthy.</Empty>}
      {value?.doubt && (
        <Empty>
          <Message text={sentence(value.doubt)} />
        </Empty>
      )}
      {holdUps.length > 0 && (
        <Table rows={shown} columns={holdUpColumns} keyOf={(one) => `${one.workload}/${one.slot}`} />
      )}
      {pager}
    </Panel>
  )
}

function resourcesOf(node: NodeView, usage: UsageState): Record<string, ComponentChildren> {
  if (!isHost(node)) return {}
  const { cpu: _cpu, memory: _memory, ...devices } = node.capacity
  const { cpu, memory } = usage.nodes.get(node.id) ?? {}
  const machine = [
    typeof cpu?.machine === 'number' && `${amount('cpu', cpu.machine)} CPU`,
    typeof memory?.machine === 'number' && amount('memory', memory.machine),
  ].filter(Boolean)
  return {
    CPU: <NodeUse node={node} resource="cpu" usage={usage} />,
    Memory: <NodeUse node={node} resource="memory" usage={usage} />,
    'Whole machine': machine.length > 0 ? `${machine.join(' and ')} used` : undefined,
    ...Object.fromEntries(
      Object.keys(devices).map((kind) => [kind, <Reserved key={kind} node={node} resource={kind} />]),
    ),
  }
}

export function NodePage({ mesh, id }: { mesh: MeshState; id: string }): JSX.Element {
  const node = mesh.nodes.find((one) => one.id === id)
  const usage = useUsage(node && isHost(node) ? [id] : [], { instances: false })
  if (!node) return <Empty>The mesh has no such node. It may have been forgotten.</Empty>
  const status = nodeStatus(node)
  const { may } = mesh
  const hasReason = node.flagged ? !node.online : status.tone === 'warn' || status.tone === 'bad'
  const remarks = [...(hasReason ? [node.reason] : []), ...node.warnings]
  return (
    <>
      <Title name={node.name} status={status}>
        {node.flagged && may.accept && <Accept node={node} />}
        {isHost(node) && may.operate && <Actions node={node} />}
      </Title>
      {node.flagged && (
        <p class="notice bad">
          <Message text={sentence(node.flagged.message)} />
        </p>
      )}
      {remarks.map((remark) => (
        <p key={remark} class="notice warn">
          <Message text={sentence(remark)} />
        </p>
      ))}
      <Panel title="Node">
        <Facts
          facts={{
            Role: node.role,
            Scope: node.scope,
            'Host names': node.hosts?.join(', '),
            Ingress: node.ingress ? 'serves host names' : undefined,
            Link: linkWords[node.link],
            'Round trip': node.roundTripMs === undefined ? undefined : span(node.roundTripMs),
            Rate: node.bytesPerSecond === undefined ? undefined : rate(node.bytesPerSecond),
            'Last heard': node.lastSeen ? `${age(node.lastSeen)} ago` : 'never',
            Version: node.version,
            Runtimes: node.runtimes.join(', '),
            ...resourcesOf(node, usage),
            Labels: <Labels labels={Object.entries(node.labels)} vouched={node.vouched} />,
            'Claimed, ignored': node.ignoredLabels && <Labels labels={Object.entries(node.ignoredLabels)} />,
            Addresses: node.addresses.join(' '),
            Key: <code>{node.id}</code>,
          }}
        />
        <UnknownUse rows={[...usage.nodes.values()]} usage={usage} />
      </Panel>
      {node.draining && may.viewMesh && <Drain node={node} />}
      <Devices mesh={mesh} node={node} />
      {isHost(node) && <Instances instances={mesh.instances.filter(({ nodeId }) => nodeId === id)} naming="workload" />}
    </>
  )
}
