import { parseDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import type { Command, Context, Group } from '../command.ts'
import { parsePair } from '../input.ts'
import { changeSelected, drainSelected, nameOrSelector } from '../node/batch.ts'
import { awaitDrain } from '../node/drain.ts'
import { type SelectorOption, selectorFlag } from '../node/selector.ts'
import { print, printJson } from '../terminal.ts'
import { authored, forget } from './node-forget.ts'
import { reload } from './node-reload.ts'
import { reset } from './node-reset.ts'

function report({ json }: Context, name: string, done: string): void {
  if (json) printJson({ name, done })
  else print(`${name} ${done}`)
}

const everyMatch = selectorFlag('every host whose labels match, in place of a name')

async function changeNodes(
  context: Context,
  target: { name: string } | string,
  done: string,
  change: (name: string) => Promise<unknown>,
): Promise<number | undefined> {
  if (typeof target === 'string') return changeSelected(context, target, done, change)
  await change(target.name)
  report(context, target.name, done)
  return undefined
}

function simple(
  verb: 'cordon' | 'uncordon' | 'ready' | 'accept',
  done: string,
  summary: string,
): Command<SelectorOption, [name?: string]> {
  // A flagged node chose its own labels, so a selector must not accept it.
  const selects = verb !== 'accept'
  return {
    usage: selects ? `${verb} [name]` : `${verb} <name>`,
    summary,
    options: selects ? [everyMatch] : [],
    examples: [`berth node ${verb} n2`, ...(selects ? [`berth node ${verb} --selector site=north`] : [])],
    run: (context, options, given) =>
      changeNodes(context, nameOrSelector(given, options), done, (name) =>
        context.client.call(`POST /v1/nodes/:name/${verb}`, { params: { name } }),
      ),
  }
}

const drain: Command<SelectorOption & { timeout: number }, [name?: string]> = {
  usage: 'drain [name]',
  summary: 'Cordon a node and move everything off it',
  details:
    "It keeps to each workload's update.parallel, leaves jobs to finish, and returns once the node runs nothing and " +
    'the replacements are healthy. The drain goes on without this command, until "berth node uncordon".',
  options: [
    everyMatch,
    { flags: '--timeout <duration>', description: 'exit with 3 after this long', default: '10m', parse: parseDuration },
  ],
  examples: ['berth node drain n2', 'berth node drain --selector site=north --timeout 2h'],
  async run(context, { timeout, selector }, given) {
    const target = nameOrSelector(given, { selector })
    if (typeof target === 'string') return drainSelected(context, target, timeout)
    const { name } = target
    await context.client.call('POST /v1/nodes/:name/drain', { params: { name } })
    await awaitDrain(context.client, name, timeout)
    report(context, name, 'drained')
    return undefined
  },
}

function parseLabelChange(text: string): [key: string, value: string | null] {
  if (text.includes('=')) return parsePair(text)
  if (text.endsWith('-')) return [text.slice(0, -1), null]
  throw new BerthError(
    'invalid',
    `${quote(text)} is neither KEY=VALUE, which sets a label, nor KEY-, which removes one`,
  )
}

const label: Command<SelectorOption, [name: string | undefined, changes: string[]]> = {
  usage: 'label [name] [changes...]',
  summary: "Set a node's labels with KEY=VALUE, and remove them with KEY-",
  options: [everyMatch],
  examples: ['berth node label n2 disk=ssd spot-', 'berth node label --selector site=north ring=canary'],
  async run(context, options, first, rest) {
    const isChange = first !== undefined && options.selector !== undefined && /=|-$/.test(first)
    const target = nameOrSelector(isChange ? undefined : first, options)
    const changes = isChange ? [first, ...rest] : rest
    if (changes.length === 0) throw new BerthError('invalid', 'there is nothing to change. Add KEY=VALUE or KEY-')
    const body = Object.fromEntries(changes.map(parseLabelChange))
    return changeNodes(context, target, 'labelled', (name) =>
      context.client.call('PATCH /v1/nodes/:name/labels', { params: { name }, body }),
    )
  },
}

export const command: Group = {
  usage: 'node',
  summary: 'Maintain a node',
  examples: ['berth node drain n2', 'berth node uncordon n2'],
  commands: [
    simple('cordon', 'cordoned', 'Place nothing new on a node'),
    simple('uncordon', 'uncordoned', 'End a cordon or a drain; what has moved stays where it is'),
    drain,
    simple('ready', 'is not halted now', 'Let a node take work again after a failed hook halted it'),
    label,
    reload,
    reset,
    simple('accept', 'accepted', "Accept a node that joined beyond its invite's uses, or with a revoked one"),
    forget,
    authored,
  ],
}
