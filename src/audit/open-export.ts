import { open, readdir, readFile, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { limits } from '../model/limits.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { type Bundle, fileNames, type LogFiles } from './bundle.ts'

const chunkBytes = 512 * 1024

/** Opens what `berth audit export` wrote. A file that is absent reads as empty, which no check accepts for a log. */
export async function openExport(dir: string): Promise<Bundle & { eventBytes: number }> {
  const names = await readdir(dir, { withFileTypes: true }).catch((cause: unknown) => {
    throw unreadable(dir, cause)
  })
  if (!names.some(({ name }) => name === fileNames.roster)) {
    const remedy = 'Name the folder that "berth audit export" wrote'
    throw new BerthError('invalid', `${dir} is not an export: it has no ${fileNames.roster}. ${remedy}`)
  }
  const logs: LogFiles[] = []
  let eventBytes = 0
  const folders = names.filter((entry) => !entry.isFile() && !/^[._]/.test(entry.name)).map(({ name }) => name)
  for (const folder of folders.sort()) {
    const path = join(dir, folder, fileNames.events)
    const bytes = await sizeOf(path)
    eventBytes += bytes
    logs.push({
      folder,
      key: await textOf(join(dir, folder, fileNames.key)),
      checkpoint: await textOf(join(dir, folder, fileNames.checkpoint)),
      start: (await textOf(join(dir, folder, fileNames.start))) || undefined,
      async *events() {
        try {
          if (bytes > 0) yield* chunksOf(path)
        } catch (cause) {
          throw unreadable(path, cause)
        }
      },
    })
  }
  const roster = await textOf(join(dir, fileNames.roster))
  return { roster, witnessed: await textOf(join(dir, fileNames.witnessed)), logs, eventBytes }
}

/** Reads each chunk while the one before it is in use. */
async function* chunksOf(path: string): AsyncGenerator<Uint8Array> {
  const file = await open(path)
  let spare = Buffer.alloc(chunkBytes)
  let reading = file.read(Buffer.alloc(chunkBytes))
  try {
    for (;;) {
      const { bytesRead, buffer } = await reading
      if (bytesRead === 0) return
      reading = file.read(spare)
      // It is awaited later, and must not count as unhandled until then.
      reading.catch(() => undefined)
      spare = buffer
      yield buffer.subarray(0, bytesRead)
    }
  } finally {
    await file.close()
  }
}

/** Only a plain file has a size: a pipe or a device could be read for ever. */
async function sizeOf(path: string): Promise<number> {
  try {
    const stats = await stat(path)
    return stats.isFile() ? stats.size : 0
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code === 'ENOENT') return 0
    throw unreadable(path, cause)
  }
}

async function textOf(path: string): Promise<string> {
  const bytes = await sizeOf(path)
  if (bytes > limits.exportTextBytes) throw new BerthError('oversized', `${path} is too large to be part of an export`)
  if (bytes === 0) return ''
  return readFile(path, 'utf8').catch((cause: unknown) => {
    throw unreadable(path, cause)
  })
}

function unreadable(path: string, cause: unknown): BerthError {
  const why = (cause as NodeJS.ErrnoException).code === 'ENOENT' ? 'it does not exist' : messageOf(cause)
  return new BerthError('invalid', `cannot read ${path}: ${why}`, { cause })
}
