import { fsyncSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import type { BerthClient } from '../../api/client.ts'
import { nodeNameOf } from '../../audit/bundle.ts'
import { describeEntry } from '../../audit/describe.ts'
import { type Entry, leafOf, parseEntry } from '../../audit/entry.ts'
import { splitLines } from '../../audit/lines.ts'
import { tryTo } from '../../system/files.ts'
import { hasCode, messageOf } from '../../util/errors.ts'
import { printable } from '../../util/text.ts'
import { exit } from '../command.ts'
import { jsonOf, warn } from '../terminal.ts'
import { Cursor } from './cursor.ts'
import { fetchBundle, type LiveBundle } from './sources.ts'

/** Each poll asks every node for its checkpoint. */
const pollMs = 2000

export interface StreamOptions {
  all?: boolean
  follow?: boolean
  cursor?: string
  /** Sentences for a terminal, in place of JSON. */
  inWords: boolean
  keep(entry: Entry): boolean
}

type Log = LiveBundle['logs'][number]
/** An entry, or a notice of the stream's own. */
type Item = { entry: Entry } | { notice: { type: string; message: string; [field: string]: unknown } }

/** Errors that no retry would mend. */
function isFinal(error: unknown): boolean {
  return hasCode(error, 'invalid', 'forbidden', 'forgotten', 'forked', 'token-revoked', 'token-expired')
}

/** Prints the logs from where a cursor stands. The cursor moves only past what has been written, so a crash may repeat lines. */
export async function streamLogs(client: BerthClient, options: StreamOptions): Promise<number> {
  const stream = new LogStream(client, options, await Cursor.open(options.cursor))
  for (;;) {
    const isWhole = await stream.catchUp()
    if (!options.follow) return isWhole ? exit.done : exit.failed
    await sleep(pollMs)
  }
}

class LogStream {
  /** What was wrong at the last poll, which is not said again. */
  private problems = new Set<string>()
  private hasLost = false
  private readonly isResumed: boolean

  constructor(
    private readonly client: BerthClient,
    private readonly options: StreamOptions,
    private readonly cursor: Cursor,
  ) {
    this.isResumed = cursor.isResumed
  }

  /** Whether all that the logs hold has been printed, and nothing was lost since the cursor was last used. */
  async catchUp(): Promise<boolean> {
    const { client, options } = this
    const problems = new Set<string>()
    const tolerate = (what: string) => (error: unknown) => {
      if (isFinal(error)) throw error
      problems.add(`${what}: ${messageOf(error)}`)
    }
    const poll = async (): Promise<void> => {
      const { mesh, logs } = await fetchBundle(client, { own: !options.all })
      await this.cursor.bind(mesh)
      for (const log of logs) await this.read(log).catch(tolerate(`cannot read the log of ${nameOf(log)}`))
      const nodes = options.all ? await client.call('GET /v1/nodes') : []
      for (const { id, name } of nodes) {
        if (!logs.some(({ node }) => node === id)) problems.add(`this node cannot get the log of ${name}`)
      }
    }
    await (options.follow ? poll().catch(tolerate('waiting for the daemon')) : poll())
    for (const problem of problems) if (!this.problems.has(problem)) warn(problem)
    this.problems = problems
    return problems.size === 0 && !(this.hasLost && this.isResumed)
  }

  private async read(log: Log): Promise<void> {
    const { node, source, size, first = 0 } = log
    let { next, leaf } = this.cursor.of(node)
    if (next < first) {
      const message = `entries ${next} to ${first - 1} of ${nameOf(log)} were pruned before they were read`
      await this.emit(log, [{ notice: { type: 'stream.gap', from: next, to: first - 1, message } }])
      ;[next, leaf] = [first, undefined]
      await this.cursor.advance(node, { next })
    }
    if (next >= size) return
    const query = { source, from: next, size }
    for await (const lines of splitLines(
      await this.client.stream('GET /v1/audit/logs/:node', { params: { node }, query }),
    )) {
      if (lines.length === 0) continue
      const items: Item[] = []
      for (const line of lines) {
        items.push(...this.itemsOf(log, line, next++, leaf))
        leaf = leafOf(line)
      }
      await this.emit(log, items)
      await this.cursor.advance(node, { next, leaf })
    }
  }

  private itemsOf(log: Log, line: Buffer, index: number, prev: string | undefined): Item[] {
    const entry = parseEntry(line)
    const which = `entry ${index} of ${nameOf(log)}`
    if (!entry) {
      return [
        { notice: { type: 'stream.unreadable', index, line: line.toString(), message: `${which} cannot be read` } },
      ]
    }
    const kept = this.options.keep(entry) ? [{ entry }] : []
    if (entry.index === index && (prev ?? entry.prev) === entry.prev) return kept
    const message = `${which} does not follow what was read before it. See: berth audit verify`
    return [{ notice: { type: 'stream.diverged', index, message } }, ...kept]
  }

  /** Resolves once the lines have left, and are on disk if they go to a file. */
  private async emit(log: Log, items: Item[]): Promise<void> {
    const { inWords, cursor } = this.options
    const from = { log: nameOf(log), logId: log.node }
    const lines = items.flatMap((item) => {
      if ('entry' in item) {
        const { entry } = item
        const words = (): string =>
          `${from.log}  ${String(entry.index).padStart(6)}  ${entry.time}  ${describeEntry(entry)}`
        return inWords ? printable(words()) : jsonOf({ ...entry, ...from }, undefined)
      }
      this.hasLost = true
      warn(item.notice.message)
      return inWords ? [] : jsonOf({ time: new Date().toISOString(), ...item.notice, ...from }, undefined)
    })
    if (lines.length === 0) return
    await new Promise<void>((resolve, reject) => {
      process.stdout.write(`${lines.join('\n')}\n`, (error) => (error ? reject(error) : resolve()))
    })
    if (cursor !== undefined) tryTo(() => fsyncSync(process.stdout.fd))
  }
}

function nameOf({ folder, node }: Log): string {
  return nodeNameOf(folder, node)
}
