import { isHost } from '../../model/roles.ts'
import { parseDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { didYouMean } from '../../util/nearest.ts'
import { quote } from '../../util/text.ts'
import type { Command, Context, Group } from '../command.ts'
import { confirm, requireTerminal } from '../confirm.ts'
import { parsePair } from '../input.ts'
import { changeSelected, drainSelected, nameOrSelector } from '../node/batch.ts'
import { awaitDrain } from '../node/drain.ts'
import { type SelectorOption, selectorFlag } from '../node/selector.ts'
import { note, print, printJson } from '../terminal.ts'
import { exitStatusOfReview, printAuthored, type Review, reviewAuthored, suspendFlag } from '../views/authored.ts'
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
  // A flagged node chose its own labels.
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

async function confirmForget({ client }: Context, name: string): Promise<void> {
  requireTerminal('forgetting a node')
  const nodes = await client.call('GET /v1/nodes')
  // A name comes first, as it does for the daemon: one such as "db" may also be the start of another node's id.
  const node = nodes.find((one) => one.name === name) ?? nodes.find(({ id }) => id.startsWith(name))
  if (!node)
    throw new BerthError(
      'not-found',
      `there is no node ${quote(name)}.${didYouMean(
        name,
        nodes.map((one) => one.name),
      )} See: berth nodes`,
    )

  note(
    `This cannot be undone.${isHost(node) ? ` If ${name} still runs anything, a second copy of that may start elsewhere.` : ''}`,
  )
  if (isHost(node) && node.online) note(`${name} is online now. To take it out safely, first: berth node drain ${name}`)
  if (!(await confirm('Forget it?'))) throw new BerthError('conflict', `${name} was not forgotten`)
}

/** By id, since the name is free for another node. */
function printReview(review: Review): void {
  printAuthored(review, `berth node authored ${review.id.slice(0, 12)} --suspend`)
}

const authored: Command<{ suspend?: boolean }, [name: string]> = {
  usage: 'authored <name>',
  summary: 'List the workloads and secrets that a present or former member wrote',
  details: 'Jobs that have finished or were cancelled are left out. Give a name, or 8 or more digits of an id.',
  options: [{ ...suspendFlag, description: 'suspend those workloads' }],
  examples: ['berth node authored laptop', 'berth node authored laptop --suspend'],
  async run(context, options, name) {
    const review = await reviewAuthored(context, name, options)
    if (context.json) printJson(review)
    else printReview(review)
    return exitStatusOfReview(review)
  },
}

/** Resolves with the key of a node that can have written something. */
async function putOut(context: Context, name: string, { yes, suspend }: ForgetOptions): Promise<string | undefined> {
  const { client } = context
  const params = { name }
  // So that the same command can be given again with --suspend.
  const former = suspend ? await client.call('GET /v1/authors/:name', { params }) : undefined
  if (former?.out) return former.id
  if (!yes) await confirmForget(context, name)
  const { id, role } = await client.call('POST /v1/nodes/:name/forget', { params })
  return role === 'client' || role === 'peer' ? id : undefined
}

interface ForgetOptions {
  yes?: boolean
  suspend?: boolean
}

const forget: Command<ForgetOptions, [name: string]> = {
  usage: 'forget <name>',
  summary: 'Put a node out of the mesh for good',
  details:
    'This is your word that the node is gone and runs nothing. The slots that it blocks are then filled elsewhere. ' +
    'The workloads that a client or a peer wrote are listed, and go on unless you suspend them.',
  options: [{ flags: '-y, --yes', description: 'do not ask first' }, suspendFlag],
  examples: ['berth node forget n2', 'berth node forget laptop --suspend'],
  async run(context, options, name) {
    const author = await putOut(context, name, options)
    if (!context.json) print(`${name} forgotten`)
    const review =
      author === undefined
        ? undefined
        : await reviewAuthored(context, author, options).catch((error: unknown) => {
            if (!(error instanceof BerthError)) throw error
            const again = `berth node authored ${author.slice(0, 12)}${options.suspend ? ' --suspend' : ''}`
            throw new BerthError(
              error.code,
              `${name} is forgotten, but what it wrote could not be listed: ${error.message}. Then: ${again}`,
              { cause: error },
            )
          })
    if (context.json) printJson({ name, done: 'forgotten', authored: review })
    else if (review) printReview(review)
    return review && exitStatusOfReview(review)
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
