import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import { type Command, exit } from '../command.ts'
import { startingOver } from '../failover.ts'
import { note, print, printJson } from '../terminal.ts'

export const command: Command<{ slot?: string; all?: boolean }, [source: string, dest: string]> = {
  usage: 'cp <name:path> <dest>',
  summary: "Copy a file or a folder out of an instance's working folder",
  details:
    'It works for a finished job too, until its files are collected. If the destination is a folder, the copy ' +
    "goes into it. A file is replaced, and a folder that holds anything is not. With --all, each slot's copy goes into DEST/SLOT/. The same command again fetches only what is missing, and replaces its own copy of a slot that has run again. It exits with 1 unless every slot is there for good.",
  options: [
    { flags: '--slot <slot>', description: 'which slot, if there are several' },
    { flags: '--all', description: "every slot's, into DEST/SLOT/" },
  ],
  examples: [
    'berth cp train:out/model.bin .',
    'berth cp sweep:. results-3 --slot 3',
    'berth cp sweep:out results --all',
  ],
  async run({ client, json }, { slot, all }, source, dest) {
    const at = source.indexOf(':')
    if (at === -1 && dest.includes(':')) {
      throw new BerthError('invalid', 'cp only copies out of an instance. To send files, see docs/sending-files.md')
    }
    if (at < 1 || dest === '') {
      throw new BerthError('invalid', `${quote(source)} ${quote(dest)} is not NAME:PATH DEST, as in train:out results`)
    }
    if (all && slot !== undefined) throw new BerthError('invalid', '--all and --slot disagree. Leave one out')
    const [name, path] = [source.slice(0, at), source.slice(at + 1) || '.']
    const { receiveCopy } = await import('../copy/receiver.ts')
    // An interrupt must not just end the process, which would leave the partial copy behind.
    const stop = new AbortController()
    const interrupted = `interrupted: ${all ? 'the same command goes on from here' : 'nothing was copied'}`
    for (const signal of ['SIGINT', 'SIGTERM']) {
      process.once(signal, () => stop.abort(new BerthError('unavailable', interrupted)))
    }
    if (all) {
      const { copyAll, describeCopies } = await import('../copy/all.ts')
      const copies = await copyAll(client, { name, path, dest, signal: stop.signal })
      const { text, isWhole } = describeCopies(copies)
      if (json) printJson(copies)
      else if (isWhole) print(text)
      if (!isWhole) note(`berth: ${text}. The same command fetches only what is missing`)
      return isWhole ? exit.done : exit.failed
    }
    const request = {
      params: { name },
      query: { path, slot },
      signal: stop.signal,
      timeoutMs: Number.POSITIVE_INFINITY,
    }
    const received = await startingOver(client, () =>
      receiveCopy(client.lines('GET /v1/workloads/:name/files', request), path, dest),
    )
    if (json) printJson(received)
    return exit.done
  },
}
