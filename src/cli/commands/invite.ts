import { actorName } from '../../audit/describe.ts'
import type { InviteView } from '../../model/membership-views.ts'
import { type Role, roles } from '../../model/roles.ts'

import { version } from '../../model/version.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import { quote } from '../../util/text.ts'
import { type Command, exit } from '../command.ts'
import { parsePair, parseWhole } from '../input.ts'
import { warnIfOnlyLoopback } from '../loopback.ts'
import { type Columns, pairs, printList } from '../table.ts'
import { note, print, printJson, warn } from '../terminal.ts'

const columns: Columns<InviteView> = {
  ID: ({ id }) => id,
  ROLE: ({ role }) => role,
  STATE: ({ state }) => (state === 'open' ? { text: state, colour: 'green' } : state),
  USED: ({ joined, uses }) => ({ text: `${joined.length}/${uses}`, colour: joined.length > uses ? 'red' : undefined }),
  EXPIRES: ({ state, expiresAt }) =>
    state === 'open' ? `in ${formatDuration(Date.parse(expiresAt) - Date.now())}` : '',
  BY: ({ user, inviter }) => actorName({ user, node: inviter }),
  SCOPE: ({ scope }) => scope,
  LABELS: ({ labels = {} }) => pairs(labels),
  JOINED: ({ joined }) => listSome(joined, 3),
}

const list: Command = {
  usage: 'list',
  summary: 'List the invites of all peers',
  details: 'An invite is listed until a day after it has expired. Its secret is kept nowhere, and so is never shown.',
  examples: ['berth invite list'],
  async run(context) {
    printList(context, await context.client.call('GET /v1/invites'), columns, 'There are no invites.')
  },
}

async function idOf(text: string): Promise<string> {
  const { idOfInvite, looksLikeInvite, parseInvite } = await import('../../wire/invite.ts')
  return looksLikeInvite(text) ? idOfInvite(parseInvite(text)) : text.trim().toLowerCase()
}

const revoke: Command<object, [id: string]> = {
  usage: 'revoke <id>',
  summary: 'Let no further node join with an invite',
  details:
    'Give the id that "berth invite list" shows, or the invite itself. The nodes that have joined with it stay. ' +
    'One that joins at a peer which has yet to hear of this is flagged and cordoned once that peer does. ' +
    'It exits with 3 if a peer has not confirmed, and so may still honour the invite.',
  examples: ['berth invite revoke 3f9a1c07be42'],
  async run({ client, json }, _, given) {
    const revoked = await client.call('DELETE /v1/invites/:id', { params: { id: await idOf(given) } })
    const { id, joined, unconfirmed } = revoked
    if (json) printJson(revoked)
    else print(`invite ${id} revoked`)
    if (joined.length > 0) note(`Joined with it, and still in the mesh: ${listSome(joined)}. See: berth node forget`)
    if (unconfirmed.length === 0) return exit.done
    const risk = 'Until a peer hears of it, it may admit a node, which is then flagged'
    warn(`not confirmed by ${listSome(unconfirmed)}. ${risk}. To be sure now, run this there too`)
    return exit.unknown
  },
}

function labelsOf(given: [key: string, value: string][]): Record<string, string> | undefined {
  const labels = Object.fromEntries(given)
  const [twice] = given.find(([key, value]) => labels[key] !== value) ?? []
  if (twice) throw new BerthError('invalid', `--label: ${quote(twice)} is given two values. Give it one`)
  return given.length > 0 ? labels : undefined
}

interface Options {
  role: Role
  scope?: string
  host?: string[]
  label?: [key: string, value: string][]
  uses: number
  ttl: string
}

export const command: Command<Options> = {
  usage: 'invite',
  summary: 'Print an invite, with which another machine joins the mesh',
  details:
    'A peer applies, owns and runs workloads. A worker only runs them. A client only applies and reads them. ' +
    'An auditor only witnesses logs. Whoever holds the invite can join, so pass it on as you would a password. ' +
    'Any peer honours one for a worker or a client with a scope; any other needs this peer. ' +
    "Once an invite has fixed a label, no worker's own value for that key counts.",
  options: [
    { flags: '--role <role>', description: 'what the new node may do', required: true, choices: roles },
    { flags: '--scope <prefix>', description: 'limit a client to workloads and secrets whose names start so' },
    {
      flags: '--host <name>',
      description: 'let a client with a scope claim this host name, or all below *.DOMAIN',
      repeats: true,
    },
    {
      flags: '--label <key=value>',
      description: 'give the node a label that it cannot change',
      repeats: true,
      parse: parsePair,
    },
    { flags: '--uses <count>', description: 'how many nodes may join with it', default: '1', parse: parseWhole },
    { flags: '--ttl <duration>', description: 'how long it is good for', default: '1h' },
  ],
  subcommands: [list, revoke],
  examples: [
    'berth invite --role worker --uses 10 --label zone=b',
    'berth invite --role client --scope team-a-',
    'berth invite --role client --scope shop- --host shop.example.com',
  ],
  async run({ client, json }, { host = [], label = [], ...terms }) {
    const body = { ...terms, hosts: host.length > 0 ? host : undefined, labels: labelsOf(label) }
    // A daemon that has yet to be restarted after an upgrade answers with the invite alone.
    const answer = await client.call('POST /v1/invites', { body })
    const { invite, id, peers = [], warnings = [] } = answer
    for (const warning of warnings) warn(warning)
    const { parseInvite, peersOf } = await import('../../wire/invite.ts')
    warnIfOnlyLoopback('invite', peersOf(parseInvite(invite)))
    if (json) return printJson(answer)
    print(invite)
    if (id) note(`Honoured by ${listSome(peers)}. To withdraw it: berth invite revoke ${id}`)
    // A client's daemon is a service of the user who gives the commands, who could not reach that of root.
    const isClient = terms.role === 'client'
    note(isClient ? 'On the new machine, as the user who will give commands:' : 'On the new machine:')
    note(`  sudo apt install ./berth_${version}_*.deb`)
    // A script that captures the invite must not find it in its log.
    note(`  ${isClient ? '' : 'sudo '}berth up --join ${process.stdout.isTTY ? invite : 'INVITE'}`)
  },
}
