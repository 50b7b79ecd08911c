import { timing } from '../../model/limits.ts'
import type { VolumeView } from '../../model/transfers.ts'
import { BerthError } from '../../util/errors.ts'
import type { Command, Flag, Group } from '../command.ts'
import { orThrow } from '../events.ts'
import { type Columns, printList } from '../table.ts'
import { onClosedPipe, print, printJson, warn } from '../terminal.ts'
import { move } from './volume-move.ts'

/** A client may have to find a way to each host first. */
const timeoutMs = 6 * timing.cliMs

const states = { leaving: 'moving to', arriving: 'arriving from', moved: 'moved to' }

const columns: Columns<VolumeView> = {
  NAME: ({ name }) => name,
  NODE: ({ node }) => node,
  'USED BY': ({ usedBy }) => usedBy.join(','),
  STATE: ({ state, otherNode }) => (state ? `${states[state]} ${otherNode}` : 'active'),
  PATH: ({ path }) => path,
}

const holderFlag: Flag = {
  flags: '--node <node>',
  description: 'whose volume, if several hosts have or may have one of this name',
}

const list: Command = {
  usage: 'list',
  summary: 'List the volumes of every host',
  examples: ['berth volume list'],
  async run(context) {
    const { volumes, silent } = await context.client.call('GET /v1/volumes', { timeoutMs })
    printList(context, volumes, columns, 'There are no volumes.')
    if (silent.length > 0) warn(`${silent.join(', ')} did not answer, so any volumes there are not shown`)
  },
}

const remove: Command<{ node?: string }, [name: string]> = {
  usage: 'delete <name>',
  summary: 'Delete a volume and all that it holds',
  details: 'One that a live instance has is refused.',
  options: [holderFlag],
  examples: ['berth volume delete data --node n2'],
  async run({ client, json }, query, name) {
    const deletion = await client.call('DELETE /v1/volumes/:name', { params: { name }, query, timeoutMs })
    if (json) printJson(deletion)
    else print(`${name} on ${deletion.node} ${deletion.done ? 'deleted' : 'is being deleted'}`)
  },
}

const exportVolume: Command<{ node?: string }, [name: string]> = {
  usage: 'export <name>',
  summary: 'Write a volume to stdout as a tar archive',
  details:
    'It has the owners, modes, links and times. A volume that is in use is exported with a warning, and the export ' +
    'fails if a file changes while it is read.',
  options: [holderFlag],
  examples: ['berth volume export data --node n2'],
  async run({ client, json }, query, name) {
    const remedy = `berth volume export ${name} > ${name}.tar`
    if (json) throw new BerthError('invalid', `an export is a tar archive, and has no JSON form: ${remedy}`)
    if (process.stdout.isTTY) throw new BerthError('invalid', `an archive is not for a terminal: ${remedy}`)
    onClosedPipe(() => undefined)
    const events = client.lines('GET /v1/volumes/:name/archive', { params: { name }, query, timeoutMs })
    for await (const event of orThrow(events)) {
      if (event.type === 'end') return
      if (event.type === 'note') warn(event.message)
      else if (await new Promise((written) => process.stdout.write(Buffer.from(event.data, 'base64'), written))) {
        throw new BerthError('unavailable', 'the output was closed before the end of the archive')
      }
    }
    throw new BerthError('no-answer', 'the daemon stopped before the end of the archive. Export it again')
  },
}

const importVolume: Command<{ node?: string; replace?: boolean }, [name: string]> = {
  usage: 'import <name>',
  summary: 'Make a volume from a tar archive on stdin',
  details: 'The volume gets all of the archive or stays as it was. One that a live instance has is refused.',
  options: [
    { flags: '--node <node>', description: 'its host; by default the one that has it, or whose workloads name it' },
    { flags: '--replace', description: 'if the volume exists, delete all that it holds' },
  ],
  examples: ['berth volume import data --node n2'],
  async run({ client, json }, query, name) {
    if (process.stdin.isTTY) {
      throw new BerthError('invalid', `it reads an archive from stdin: berth volume import ${name} < ${name}.tar`)
    }
    const request = { params: { name }, query, bytes: process.stdin, timeoutMs: Number.POSITIVE_INFINITY }
    const imported = await client.call('PUT /v1/volumes/:name/archive', request).finally(() => process.stdin.destroy())
    if (json) printJson(imported)
    else print(`${name} on ${imported.node} imported`)
  },
}

export const command: Group = {
  usage: 'volume',
  summary: 'List, move, export, import and delete volumes',
  examples: ['berth volume list', 'berth volume move data --to n2', 'berth volume delete data --node n2'],
  commands: [list, move, exportVolume, importVolume, remove],
}
