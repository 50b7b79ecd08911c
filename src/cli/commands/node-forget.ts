import { isHost } from '../../model/roles.ts'
import { BerthError } from '../../util/errors.ts'
import { didYouMean } from '../../util/nearest.ts'
import { quote } from '../../util/text.ts'
import type { Command, Context } from '../command.ts'
import { confirm, requireTerminal } from '../confirm.ts'
import { note, print, printJson } from '../terminal.ts'
import { exitStatusOfReview, printAuthored, type Review, reviewAuthored, suspendFlag } from '../views/authored.ts'

interface ForgetOptions {
  yes?: boolean
  suspend?: boolean
}

/** What the daemon would refuse is refused first, so that nobody confirms in vain. */
async function confirmForget({ client }: Context, name: string): Promise<void> {
  const self = await client.call('GET /v1/self')
  if (self.principal || self.role !== 'peer') {
    const asWhom = self.principal ? ', as the user of its daemon' : ''
    throw new BerthError('forbidden', `only a peer can forget a node. Run this on one${asWhom}`)
  }
  const nodes = await client.call('GET /v1/nodes')
  // A name comes first, as it does for the daemon: one such as "db" may also be the start of another node's id.
  const node = nodes.find((one) => one.name === name) ?? nodes.find(({ id }) => id.startsWith(name))
  if (!node) {
    const names = nodes.map((one) => one.name)
    throw new BerthError('not-found', `there is no node ${quote(name)}.${didYouMean(name, names)} See: berth nodes`)
  }
  if (node.id === self.id) throw new BerthError('invalid', 'a node cannot forget itself. Run this on another peer')

  requireTerminal('forgetting a node')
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

export const authored: Command<{ suspend?: boolean }, [name: string]> = {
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
async function forgetNode(
  context: Context,
  name: string,
  { yes, suspend }: ForgetOptions,
): Promise<string | undefined> {
  const { client } = context
  const params = { name }
  // So that the same command can be given again with --suspend.
  const former = suspend ? await client.call('GET /v1/authors/:name', { params }) : undefined
  if (former?.out) return former.id
  if (!yes) await confirmForget(context, name)
  const { id, role } = await client.call('POST /v1/nodes/:name/forget', { params })
  return role === 'client' || role === 'peer' ? id : undefined
}

export const forget: Command<ForgetOptions, [name: string]> = {
  usage: 'forget <name>',
  summary: 'Put a node out of the mesh for good',
  details:
    'This is your word that the node is gone and runs nothing. The slots that it blocks are then filled elsewhere. ' +
    'The workloads that a client or a peer wrote are listed, and go on unless you suspend them.',
  options: [{ flags: '-y, --yes', description: 'do not ask first' }, suspendFlag],
  examples: ['berth node forget n2', 'berth node forget laptop --suspend'],
  async run(context, options, name) {
    const author = await forgetNode(context, name, options)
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
