import type { NodeView } from '../../model/views.ts'
import { mapAtOnce } from '../../util/at-once.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import { type Context, exit, exitStatusOf } from '../command.ts'
import { note, print, printJson } from '../terminal.ts'
import { awaitDrain } from './drain.ts'
import { type SelectorOption, selectHosts } from './selector.ts'

// Changes to all the hosts that a selector matches. Each is safe to repeat.

interface Outcome {
  name: string
  error?: BerthError
}

const changesAtOnce = 8

export function nameOrSelector(name: string | undefined, { selector }: SelectorOption): { name: string } | string {
  if (name !== undefined && selector !== undefined)
    throw new BerthError('invalid', `give a node's name or --selector, not both`)
  const target = name === undefined ? selector : { name }
  if (target === undefined) throw new BerthError('invalid', `give a node's name, or --selector`)
  return target
}

async function attempt(name: string, change: (name: string) => Promise<unknown>): Promise<Outcome> {
  try {
    await change(name)
    return { name }
  } catch (error) {
    if (!(error instanceof BerthError)) throw error
    return { name, error }
  }
}

/** After one node's failure the others are still changed, unless the first shows that the request itself is refused. */
async function changeEach(hosts: NodeView[], change: (name: string) => Promise<unknown>): Promise<Outcome[]> {
  const [first = '', ...others] = hosts.map(({ name }) => name)
  const outcome = await attempt(first, change)
  if (hasCode(outcome.error, 'invalid', 'forbidden')) throw outcome.error
  return [outcome, ...(await mapAtOnce(others, changesAtOnce, (name) => attempt(name, change)))]
}

function report({ json }: Context, outcomes: Outcome[], done: string): number {
  if (json) printJson(outcomes.map(({ name, error }) => (error ? { name, error: error.message } : { name, done })))
  else for (const { name, error } of outcomes) if (!error) print(`${name} ${done}`)
  const failed = outcomes.filter(({ error }) => error)
  if (failed.length === 0) return exit.done
  for (const { name, error } of failed) for (const line of `${name}: ${error?.message}`.split('\n')) note(line)
  note(`berth: ${failed.length} of ${outcomes.length} are not done: ${listSome(failed.map(({ name }) => name))}`)
  return failed.every(({ error }) => exitStatusOf(error) === exit.unknown) ? exit.unknown : exit.failed
}

/** Resolves with the exit status. */
export async function changeSelected(
  context: Context,
  selector: string,
  done: string,
  change: (name: string) => Promise<unknown>,
): Promise<number> {
  return report(context, await changeEach(await selectHosts(context.client, selector), change), done)
}

export async function drainSelected(context: Context, selector: string, timeoutMs: number): Promise<number> {
  const { client } = context
  const startMs = performance.now()
  const hosts = await selectHosts(client, selector)
  // All are cordoned first, so that nothing moves to a node whose turn is still to come.
  const cordoned = await changeEach(hosts, (name) => client.call('POST /v1/nodes/:name/cordon', { params: { name } }))
  if (cordoned.some(({ error }) => error)) {
    note('berth: no drain has begun, since some nodes could not be cordoned')
    return report(context, cordoned, 'cordoned')
  }
  const begun = await changeEach(hosts, (name) => client.call('POST /v1/nodes/:name/drain', { params: { name } }))
  const outcomes = await mapAtOnce(begun, changesAtOnce, async (one) =>
    one.error ? one : attempt(one.name, (name) => awaitDrain(client, name, timeoutMs, startMs)),
  )
  return report(context, outcomes, 'drained')
}
