import { mkdir, readdir, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Bundle, fileNames } from '../../audit/bundle.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import type { Command } from '../command.ts'
import { printTable } from '../table.ts'
import { print, printJson } from '../terminal.ts'
import { shortName } from './report-tables.ts'
import { fetchBundle } from './sources.ts'

export async function writeExport(dir: string, { roster, witnessed, logs }: Bundle): Promise<void> {
  for (const log of logs) {
    await mkdir(join(dir, log.folder))
    await writeFile(join(dir, log.folder, fileNames.events), log.events())
    await writeFile(join(dir, log.folder, fileNames.checkpoint), log.checkpoint)
    await writeFile(join(dir, log.folder, fileNames.key), log.key)
    if (log.start) await writeFile(join(dir, log.folder, fileNames.start), log.start)
  }
  await writeFile(join(dir, fileNames.witnessed), witnessed)
  // Last, so that an export which was interrupted is not taken for one.
  await writeFile(join(dir, fileNames.roster), roster)
}

export const exportLogs: Command<object, [dir: string]> = {
  usage: 'export <dir>',
  summary: "Write every log, the roster and the witnesses' checkpoints to a new folder",
  details:
    'The log of a node that cannot be reached is taken from the witness that mirrors the most of it. ' +
    'A worker, and a client with a scope, export only their own.',
  examples: ['berth audit export ./audit'],
  async run({ client, json }, _, dir) {
    const unwritable = (cause: unknown): BerthError =>
      new BerthError('invalid', `cannot write to ${dir}: ${messageOf(cause)}`, { cause })
    const present = await readdir(dir).catch((error: NodeJS.ErrnoException) =>
      error.code === 'ENOENT' ? [] : Promise.reject(unwritable(error)),
    )
    if (present.length > 0) throw new BerthError('invalid', `${dir} is not empty. Name a new folder`)
    const bundle = await fetchBundle(client, { publish: true })
    await mkdir(dir, { recursive: true }).catch((error: unknown) => Promise.reject(unwritable(error)))
    try {
      await writeExport(dir, bundle)
    } catch (cause) {
      const written = [...bundle.logs.map(({ folder }) => folder), fileNames.witnessed, fileNames.roster]
      for (const name of written) await rm(join(dir, name), { recursive: true, force: true })
      throw new BerthError('unavailable', `nothing was exported: ${messageOf(cause)}`, { cause })
    }
    const folders = new Map(bundle.logs.map(({ node, folder }) => [node, folder]))
    const logs = bundle.logs.map(({ folder, node, source, size, first = 0 }) => ({
      name: folder,
      node,
      entries: size,
      first,
      mirroredBy: source === node ? null : (folders.get(source) ?? source),
    }))
    if (json) return printJson({ mesh: bundle.mesh, logs })
    printTable(logs, {
      LOG: ({ name }) => shortName(name),
      ENTRIES: ({ entries, first }) => (first > 0 ? `${entries}, the first ${first} pruned` : entries),
      FROM: ({ mirroredBy }) => (mirroredBy ? `the mirror on ${mirroredBy}` : 'its node'),
    })
    print(`Exported to ${dir}. To check it: berth audit verify ${dir} --mesh ${bundle.mesh}`)
  },
}
