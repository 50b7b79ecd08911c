import type { BerthClient } from '../../api/client.ts'
import { limits } from '../../model/limits.ts'
import type { SpecInput } from '../../model/spec.ts'
import type { NodeView } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import { checkSelector, selectHosts } from '../node/selector.ts'
import type { Outcome } from './result.ts'

/** The hosts that the job's `selector` and `nodes` allow. */
export async function targetsOf(client: BerthClient, { selector, nodes }: SpecInput): Promise<NodeView[]> {
  const matching = await selectHosts(client, selector === undefined ? '' : checkSelector(selector))
  if (!nodes) return matching
  const listed = nodes.map((given) => {
    const host = matching.find(({ name }) => name === given) ?? matching.find(({ id }) => id.startsWith(given))
    if (host) return host
    throw new BerthError('not-found', `"nodes" lists ${quote(given)}, which is no matching host. See: berth nodes`)
  })
  return matching.filter((host) => listed.includes(host))
}

/** Why the node gets no job at all. */
export function whyPassedOver({ online, cordoned, reason }: NodeView): Outcome | undefined {
  if (!online) return { result: 'offline' }
  return cordoned ? { result: 'skipped', message: `it is ${reason || 'cordoned'}` } : undefined
}

const idDigits = 12

/** So that no node is refused for its job's name after others have run. */
export function checkPrefix(prefix: string): void {
  const most = limits.nameLength - idDigits - 1
  if (prefix.length <= most) return
  const why = `with --all each job is named after its node too, so ${quote(prefix)} is too long`
  throw new BerthError('invalid', `${why}. Give a --name of at most ${most} characters`)
}

/** With the node's id where its name would not do. The prefix is kept whole, since it has the scope. */
export function jobName(prefix: string, { name, id }: NodeView, isShared: boolean): string {
  const named = `${prefix}-${name}`
  const fits = named.length <= limits.nameLength && /^[a-z0-9-]*[a-z0-9]$/.test(name)
  return fits && !isShared ? named : `${prefix}-${id.slice(0, idDigits)}`
}
