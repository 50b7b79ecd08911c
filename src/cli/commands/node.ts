import { parseDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { didYouMean } from '../../util/nearest.ts'
import { quote } from '../../util/text.ts'
import { exitStatusOfReview, printAuthored, type Review, reviewAuthored, suspendFlag } from '../authored.ts'
import type { Command, Context, Group } from '../command.ts'
import { confirm, requireTerminal } from '../confirm.ts'
import { awaitDrain } from '../drain.ts'
import { parsePair } from '../input.ts'
import { note, print, printJson } from '../terminal.ts'
import { reload } from './node-reload.ts'
import { reset } from './node-reset.ts'

function report({ json }: Context, name: string, done: string): void {
  if (json) printJson({ name, done })
  else print(`${name} ${done}`)
}

function simple(
  verb: 'cordon' | 'uncordon' | 'ready' | 'accept',
  done: string,
  summary: string,
): Command<object, [name: string]> {
  return {
    usage: `${verb} <name>`,
    summary,
    examples: [`berth node ${verb} n2`],
    async run(context, _, name) {
      await context.client.call(`POST /v1/nodes/:name/${verb}`, { params: { name } })
      report(context, name, done)
    },
  }
}

const drain: Command<{ timeout: number }, [name: string]> = {
  usage: 'drain <name>',
  summary: 'Cordon a node and move everything off it',
  details:
    "It keeps to each workload's update.parallel, leaves jobs to finish, and returns once the node runs nothing and " +
    'the replacements are healthy. The drain goes on without this command, until "berth node uncordon".',
  options: [
    { flags: '--timeout <duration>', description: 'exit with 3 after this long', default: '10m', parse: parseDuration },
  ],
  examples: ['berth node drain n2', 'berth node drain n2 --timeout 2h'],
  async run(context, { timeout }, name) {
    await context.client.call('POST /v1/nodes/:name/drain', { params: { name } })
    await awaitDrain(context.client, name, timeout)
    report(context, name, 'drained')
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

const label: Command<object, [name: string, changes: string[]]> = {
  usage: 'label <name> <changes...>',
  summary: "Set a node's labels with KEY=VALUE, and remove them with KEY-",
  examples: ['berth node label n2 disk=ssd spot-'],
  async run(context, _, name, changes) {
    const body = Object.fromEntries(changes.map(parseLabelChange))
    await context.client.call('PATCH /v1/nodes/:name/labels', { params: { name }, body })
    report(context, name, 'labelled')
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
  const isHost = node.role !== 'client' && node.role !== 'auditor'
  note(
    `This cannot be undone.${isHost ? ` If ${name} still runs anything, a second copy of that may start elsewhere.` : ''}`,
  )
  if (isHost && node.online) note(`${name} is online now. To take it out safely, first: berth node drain ${name}`)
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
