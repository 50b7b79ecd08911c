import { BerthError } from '../../util/errors.ts'
import { type Command, exit } from '../command.ts'
import { note, print, printJson } from '../terminal.ts'
import { parseTime } from './flags.ts'

/** It answers once the space is free, which takes minutes on a store of many gigabytes. */
const timeoutMs = 3_600_000

export const prune: Command<{ before?: number; unwitnessed?: boolean }> = {
  usage: 'prune',
  summary: "Remove old entries from this node's log, and from its copies of other logs",
  details:
    'It cannot be undone, so export first what you must keep. Other nodes keep their copies. Own entries stay until ' +
    'a witness holds them. It exits with 1 if any that are old enough had to stay.',
  options: [
    { flags: '--before <time>', description: 'entries before this time (UTC), or this long ago', parse: parseTime },
    { flags: '--unwitnessed', description: 'also remove own entries that no witness holds' },
  ],
  examples: ['berth audit prune --before 2026-01-01', 'berth audit prune --before 90d'],
  async run({ client, json }, { before, unwitnessed }) {
    if (before === undefined) throw new BerthError('invalid', 'say which entries are to go, as in: --before 90d')
    const body = { before: new Date(before).toISOString(), unwitnessed }
    const pruned = await client.call('POST /v1/audit/prune', { body, timeoutMs })
    const { logs, heldBack } = pruned
    if (json) printJson(pruned)
    else if (logs.length === 0 && !heldBack) print(`nothing to remove from before ${body.before}`)
    else {
      for (const { node, entries, first } of logs) {
        print(
          `removed ${entries} ${entries === 1 ? 'entry' : 'entries'} of ${node}; this copy now starts at entry ${first}`,
        )
      }
    }
    if (!heldBack) return exit.done
    note(`berth: old entries are kept, since ${heldBack.why}. ${heldBack.remedy}`)
    return exit.failed
  },
}
