import type { BerthClient } from '../../api/client.ts'
import { isHost } from '../../model/roles.ts'
import { labelOf, matches, meets, parseSelector, type Requirement } from '../../model/selector.ts'
import type { NodeView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { compareText } from '../../util/hash.ts'
import { didYouMean } from '../../util/nearest.ts'
import { quote } from '../../util/text.ts'
import type { Flag } from '../command.ts'

export interface SelectorOption {
  selector?: string
}

/** An unset variable in a script must not select every node. */
export function checkSelector(text: string): string {
  if (parseSelector(text).length > 0) return text
  throw new BerthError('invalid', 'the selector is empty. Write one such as site=north, or "name" for every node')
}

export function selectorFlag(description: string): Flag {
  return { flags: '--selector <selector>', description, parse: checkSelector }
}

function hintAt(nodes: NodeView[], selector: Requirement[]): string {
  const unmet = selector.find((term) => !term.negated && !nodes.some(({ labels }) => meets(labels, term)))
  if (!unmet) return ''
  const values = [...new Set(nodes.flatMap(({ labels }) => labelOf(labels, unmet.key) ?? []))]
  if (values.length > 0) return didYouMean(unmet.values?.[0] ?? '', values)
  return didYouMean(unmet.key, [...new Set(nodes.flatMap(({ labels }) => Object.keys(labels)))])
}

/** It throws if none matches. */
export function selectNodes(nodes: NodeView[], text: string, noun = 'node'): NodeView[] {
  const selector = parseSelector(text)
  const selected = nodes.filter(({ labels }) => matches(labels, selector))
  if (selected.length > 0) return selected
  throw new BerthError('not-found', `no ${noun} matches ${quote(text)}.${hintAt(nodes, selector)} See: berth nodes`)
}

/** The peers and workers that match, online or not, in order of name. */
export async function selectHosts(client: BerthClient, selector: string): Promise<NodeView[]> {
  const hosts = (await client.call('GET /v1/nodes')).filter(isHost)
  return selectNodes(hosts, selector, 'host').sort((a, b) => compareText(a.name, b.name))
}
