import { once } from 'node:events'
import { describeEntry } from '../../audit/describe.ts'
import { parseEntry } from '../../audit/entry.ts'
import { splitLines } from '../../audit/lines.ts'
import { isWanted, type Period } from '../../audit/report-filter.ts'
import { type Command, exit } from '../command.ts'
import { print, printJson } from '../terminal.ts'
import { periodFlags } from './flags.ts'

type Options = Period & { type?: string[]; follow?: boolean; all?: boolean; cursor?: string }

export const log: Command<Options, [name?: string]> = {
  usage: 'log [name]',
  summary: "Print this node's entries or every node's, or those about one workload",
  details:
    'A terminal gets sentences. A pipe gets the entries, one a line, exactly as they are hashed. ' +
    'With --all or --cursor each line also has "log" and "logId", and -f outlasts a restart of the daemon.',
  options: [
    { flags: '-f, --follow', description: 'go on printing entries as they are written' },
    { flags: '--all', description: "every node's entries" },
    { flags: '--cursor <file>', description: 'go on from where this file says, and keep it up to date' },
    { flags: '--type <type>', description: 'only this type, or those that start with this word', repeats: true },
    ...periodFlags,
  ],
  examples: [
    'berth audit log',
    'berth audit log web --type decision --since 2h -f',
    'berth audit log --all -f --cursor audit.cursor',
  ],
  async run({ client, json }, { type, follow, all, cursor, ...period }, workload) {
    if (all || cursor !== undefined) {
      const { streamLogs } = await import('./log-stream.ts')
      const wanted = { ...period, workload, types: type?.flatMap((one) => one.split(',')) }
      const inWords = process.stdout.isTTY === true && !json
      return streamLogs(client, { all, follow, cursor, inWords, keep: (entry) => isWanted(entry, wanted) })
    }
    const [since, until] = [period.since, period.until].map((ms) =>
      ms === undefined ? ms : new Date(ms).toISOString(),
    )
    const query = { workload, type: type?.join(','), since, until, follow }
    const chunks = await client.stream('GET /v1/audit/log', { query })
    if (!process.stdout.isTTY) {
      for await (const chunk of chunks) if (!process.stdout.write(chunk)) await once(process.stdout, 'drain')
      return exit.done
    }
    for await (const lines of splitLines(chunks)) {
      for (const line of lines) {
        const entry = parseEntry(line)
        if (!entry) print(line.toString())
        else if (json) printJson(entry, { oneLine: true })
        else print(`${String(entry.index).padStart(6)}  ${entry.time}  ${describeEntry(entry)}`)
      }
    }
    return exit.done
  },
}
