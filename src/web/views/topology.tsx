import type { JSX } from 'preact'
import type { Role } from '../../model/node.ts'
import { isHost } from '../../model/roles.ts'
import type { NodeView } from '../../model/views.ts'
import { clip } from '../../util/text.ts'
import { Panel } from '../components/basics.tsx'
import { hrefOf } from '../data/location.ts'
import type { MeshState } from '../data/mesh.ts'
import { count } from '../format.ts'
import { nodeStatus } from '../status.ts'

const shapes: Record<Role, string> = {
  peer: 'M0-18 15.6-9V9L0 18-15.6 9V-9Z',
  worker: 'M-10-14H10Q14-14 14-10V10Q14 14 10 14H-10Q-14 14-14 10V-10Q-14-14-10-14Z',
  client: 'M-12 0A12 12 0 1 0 12 0A12 12 0 1 0-12 0Z',
  auditor: 'M0-15 15 0 0 15-15 0Z',
}
const roleOrder = Object.keys(shapes)
export const linkWords: Record<NodeView['link'], string> = {
  self: 'this node',
  direct: 'direct',
  relayed: 'relayed',
  none: 'no link',
}

/** More than this many around the centre leave no room for names. */
const mostNamed = 10
const goldenAngle = Math.PI * (3 - Math.sqrt(5))

interface Spot {
  node: NodeView
  x: number
  y: number
  scale: number
}

/** A few stand in a ring. Many fill a spiral, peers innermost, which keeps even gaps at any number. */
function layOut(others: NodeView[]): Spot[] {
  const { length } = others
  return others.map((node, at) => {
    if (length <= mostNamed) {
      const angle =
        2 * Math.PI * ((at + (length % 2 === 0 && length > 2 ? 0.5 : 0)) / length + (length > 2 ? -0.25 : 0))
      return { node, x: 122 * Math.cos(angle), y: 78 * Math.sin(angle), scale: 1 }
    }
    const reach = Math.sqrt(0.16 + (0.84 * (at + 1)) / length)
    const [x, y] = [154 * reach * Math.cos(at * goldenAngle), 112 * reach * Math.sin(at * goldenAngle)]
    return { node, x, y, scale: Math.min(0.7, 3.4 / Math.sqrt(length)) }
  })
}

function Mark({ node, x, y, scale, chosen }: Spot & { chosen: boolean }): JSX.Element {
  const { tone, word } = nodeStatus(node)
  const label = `${node.name}: ${node.role}, ${word.toLowerCase()}, ${linkWords[node.link]}`
  const named = scale === 1
  const lines = [clip(node.name, 12), ...(tone === 'good' ? [] : [word.toLowerCase()])]
  // With many nodes, keyboard users go through the table instead.
  return (
    <a href={hrefOf({ view: 'node', key: node.id })} aria-label={label} tabindex={named ? 0 : -1}>
      <g class={`mark ${tone} ${chosen ? 'chosen' : ''}`} transform={`translate(${x} ${y}) scale(${scale})`}>
        <title>{label}</title>
        <path d={shapes[node.role]} />
        {named && isHost(node) && (
          <text class="load" y="4">
            {node.online ? node.instances : '?'}
          </text>
        )}
        {named &&
          lines.map((line, at) => (
            <text key={at} class={at === 0 ? 'name' : 'state'} y={y < -1 ? -24 - 12 * at : 31 + 12 * at}>
              {line}
            </text>
          ))}
      </g>
    </a>
  )
}

export function Topology({ mesh: { self, nodes }, chosen }: { mesh: MeshState; chosen?: string }): JSX.Element {
  const others = nodes.filter(({ id }) => id !== self.id)
  const spots = layOut(others.sort((a, b) => roleOrder.indexOf(a.role) - roleOrder.indexOf(b.role)))
  const centre = nodes.filter(({ id }) => id === self.id).map((node) => ({ node, x: 0, y: 0, scale: 1 }))
  const top = Math.min(-40, ...spots.map(({ y }) => y - 52))
  const bottom = Math.max(56, ...spots.map(({ y }) => y + 52))
  const online = nodes.filter((node) => node.online).length
  return (
    <Panel title="Mesh" tools={`${online} of ${count(nodes.length, 'node')} online`}>
      <svg class={`topology ${spots.length > mostNamed ? 'crowded' : ''}`} viewBox={`-170 ${top} 340 ${bottom - top}`}>
        <title>{`The links of ${self.name}, and how many instances each node runs`}</title>
        {spots.map(({ node, x, y }) => (
          <line key={node.id} class={`link ${node.link}`} x2={x} y2={y} />
        ))}
        {[...spots, ...centre].map((spot) => (
          <Mark key={spot.node.id} {...spot} chosen={spot.node.id === chosen} />
        ))}
      </svg>
      <footer class="legend">
        {[...new Set([...centre, ...spots].map(({ node }) => node.role))].map((role) => (
          <span key={role}>
            <svg viewBox="-20 -20 40 40" aria-hidden="true">
              <path d={shapes[role]} />
            </svg>
            {role}
          </span>
        ))}
        {[...new Set(others.map(({ link }) => link))].sort().map((link) => (
          <span key={link}>
            <svg viewBox="0 -7 14 14" aria-hidden="true">
              <line class={`link ${link}`} x2="14" />
            </svg>
            {linkWords[link]}
          </span>
        ))}
      </footer>
    </Panel>
  )
}
