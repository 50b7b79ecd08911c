import { actorName } from '../../audit/describe.ts'
import type { TokenView } from '../../model/token.ts'
import { formatDuration } from '../../util/duration.ts'
import { listSome } from '../../util/list-some.ts'
import { type Command, exit, type Group } from '../command.ts'
import { warnIfOnlyLoopback } from '../loopback.ts'
import { age, type Columns, printList } from '../table.ts'
import { note, print, printJson, warn } from '../terminal.ts'
import { exitStatusOfReview, printAuthored, type Review, reviewAuthored, suspendFlag } from '../views/authored.ts'

interface CreateOptions {
  scope?: string
  host?: string[]
  admin?: boolean
  readOnly?: boolean
  ttl: string
}

const create: Command<CreateOptions, [name: string]> = {
  usage: 'create <name>',
  summary: 'Print a token, with which a machine that has no daemon uses the mesh',
  details:
    'Give it to commands as BERTH_TOKEN. It is printed once and kept nowhere, so store it as you would a password. ' +
    'The log and allow.signers know it as token:NAME.',
  options: [
    { flags: '--scope <prefix>', description: 'limit it to workloads and secrets whose names start so' },
    { flags: '--host <name>', description: 'let it claim this host name, or all below *.DOMAIN', repeats: true },
    { flags: '--admin', description: 'give it no scope, so that it reaches every workload' },
    { flags: '--read-only', description: 'let it see status and output, and nothing else' },
    { flags: '--ttl <duration>', description: 'how long it is good for', default: '30d' },
  ],
  examples: [
    'berth token create ci --scope ci- --ttl 30d',
    'berth token create laptop --admin --ttl 12h',
    'berth token create wallboard --admin --read-only',
  ],
  async run({ client, json }, { host: hosts, ...terms }, name) {
    const { randomBytes } = await import('node:crypto')
    const { identityFromSeed } = await import('../../wire/keys.ts')
    const { formatToken } = await import('../../wire/token.ts')
    const seed = randomBytes(32)
    const made = await client.call('POST /v1/tokens', {
      body: { ...terms, name, hosts, key: identityFromSeed(seed).id },
    })
    const token = formatToken({ mesh: made.mesh, seed, peers: made.peers })
    warnIfOnlyLoopback('token', made.peers)
    if (json) printJson({ ...made, token })
    else print(token)
    note(`Set it as BERTH_TOKEN. It is good until ${made.expiresAt}, or until: berth token revoke ${name}`)
    if (made.unconfirmed.length > 0) warn(`it works at ${listSome(made.unconfirmed)} only once the news gets there`)
  },
}

const columns: Columns<TokenView> = {
  NAME: ({ name }) => name,
  STATE: ({ state }) => (state === 'valid' ? { text: state, colour: 'green' } : state),
  SCOPE: ({ scope }) => scope ?? '(all)',
  ACCESS: ({ readOnly }) => (readOnly ? 'read-only' : 'full'),
  EXPIRES: ({ state, expiresAt }) =>
    state === 'valid' ? `in ${formatDuration(Date.parse(expiresAt) - Date.now())}` : '',
  BY: ({ createdBy }) => actorName(createdBy),
  AGE: ({ createdAt }) => age(createdAt),
  ID: ({ id }) => id.slice(0, 12),
}

const list: Command = {
  usage: 'list',
  summary: 'List tokens, valid or not',
  details: 'The tokens themselves are kept nowhere, and so are never shown.',
  examples: ['berth token list'],
  async run(context) {
    printList(context, await context.client.call('GET /v1/tokens'), columns, 'There are no tokens.')
  },
}

/** Whoever finds a leaked token has only its text. */
async function nameOrId(given: string): Promise<string> {
  const { looksLikeToken, parseToken } = await import('../../wire/token.ts')
  if (!looksLikeToken(given)) return given.trim()
  return (await import('../../wire/keys.ts')).identityFromSeed(parseToken(given).seed).id
}

const revoke: Command<{ suspend?: boolean }, [name: string]> = {
  usage: 'revoke <name>',
  summary: 'End a token, and list what it has written',
  details:
    'Give its name, its id or the token itself. Its open commands end. Its workloads stay valid, and its schedules go ' +
    'on firing unless you suspend them. It exits with 3 if a peer has not confirmed, and so may still serve the token.',
  options: [suspendFlag],
  examples: ['berth token revoke ci', 'berth token revoke ci --suspend'],
  async run(context, options, given) {
    const name = await nameOrId(given)
    const { tokens, unconfirmed } = await context.client.call('DELETE /v1/tokens/:name', { params: { name } })
    const authored: Review[] = []
    for (const { id, name: own } of tokens) {
      if (!context.json) print(`token ${own} (${id.slice(0, 12)}) revoked`)
      const review = await reviewAuthored(context, id, options)
      if (!context.json)
        printAuthored(review, `berth token revoke ${tokens.length > 1 ? id.slice(0, 12) : name} --suspend`)
      authored.push(review)
    }
    if (context.json) printJson({ tokens, unconfirmed, authored })
    if (unconfirmed.length === 0) return Math.max(...authored.map(exitStatusOfReview))
    const remedy = 'The news goes there by itself. To be sure now, run this there too'
    warn(
      `not confirmed by ${listSome(unconfirmed)}. A peer that runs and has not heard still serves the token. ${remedy}`,
    )
    return exit.unknown
  },
}

export const command: Group = {
  usage: 'token',
  summary: 'Give laptops and CI access that needs no daemon, and end it',
  examples: ['berth token create ci --scope ci-', 'berth token list', 'berth token revoke ci'],
  commands: [create, list, revoke],
}
