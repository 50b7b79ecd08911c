import type { JSX } from 'preact'
import { isHost } from '../../model/roles.ts'
import type { MeteredResource, Use } from '../../model/usage.ts'
import type { NodeView } from '../../model/views.ts'
import { listSome } from '../../util/list-some.ts'
import type { UsageState } from '../data/usage.ts'
import { amount, sentence } from '../format.ts'
import { Bar, Message } from './basics.tsx'

const mostCauses = 3
/** From this share of what is reserved, an instance is about to be slowed or killed. */
const nearLimit = 0.9

function usedWords(resource: MeteredResource, use: Use | undefined, { failure }: UsageState): string {
  if (!use) return failure ? 'unknown' : '…'
  return use.used === null ? 'unknown' : amount(resource, use.used)
}

/** For a kind of device. */
export function Reserved({ node, resource }: { node: NodeView; resource: string }): JSX.Element {
  const [reserved, capacity] = [node.used[resource] ?? 0, node.capacity[resource] ?? 0]
  return (
    <span class="usage">
      <Bar whole={capacity} parts={{ 'busy older': reserved }} />
      {`${node.online ? amount(resource, reserved) : '?'} of ${amount(resource, capacity)} reserved`}
    </span>
  )
}

/** The bar is the capacity: solid for what is used, and pale for the rest of what is reserved. */
export function NodeUse(props: { node: NodeView; resource: MeteredResource; usage: UsageState }): JSX.Element | null {
  const { node, resource, usage } = props
  const [reserved, capacity] = [node.used[resource] ?? 0, node.capacity[resource]]
  if (!capacity || !isHost(node)) return null
  const use = usage.nodes.get(node.id)?.[resource]
  const [used, words] = [use?.used ?? 0, usedWords(resource, use, usage)]
  return (
    <span class="usage" title={use?.unknown}>
      <Bar whole={capacity} parts={{ busy: used, 'busy older': node.online ? reserved - used : 0 }} />
      {typeof use?.used === 'number' ? `${words} used` : words}{' '}
      <small>{`${node.online ? amount(resource, reserved) : '?'} of ${amount(resource, capacity)} reserved`}</small>
    </span>
  )
}

export function InstanceUse(props: { id: string; resource: MeteredResource; usage: UsageState }): JSX.Element {
  const { id, resource, usage } = props
  const use = usage.instances.get(id)?.[resource]
  const [used, reserved] = [use?.used ?? 0, use?.reserved ?? 0]
  return (
    <span class="usage" title={use?.unknown}>
      {reserved > 0 && <Bar whole={reserved} parts={{ [used >= nearLimit * reserved ? 'warn' : 'busy']: used }} />}
      {usedWords(resource, use, usage)}
      {reserved > 0 && <span class="dim">{` of ${amount(resource, reserved)}`}</span>}
    </span>
  )
}

type Row = { name: string } & Partial<Record<MeteredResource, Use>>

/** Under a table: why any of its rows is unknown. */
export function UnknownUse({ rows, usage: { failure } }: { rows: Row[]; usage: UsageState }): JSX.Element | null {
  const names = new Map<string, string[]>()
  for (const { name, cpu, memory } of rows) {
    for (const cause of new Set([cpu?.unknown, memory?.unknown]))
      if (cause) names.set(cause, [...(names.get(cause) ?? []), name])
  }
  const lines = [...names].map(([cause, those]) => `Use is unknown for ${listSome(those, 3)}: ${cause}`)
  if (failure) lines.push(`Use is not measured. ${sentence(failure)}`)
  if (lines.length === 0) return null
  return (
    <ul class="causes">
      {lines.slice(0, mostCauses).map((line) => (
        <li key={line}>
          <Message text={line} />
        </li>
      ))}
      {lines.length > mostCauses && (
        <li>
          <Message text="For the other causes: berth top" />
        </li>
      )}
    </ul>
  )
}
