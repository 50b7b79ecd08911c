import { randomUUID } from 'node:crypto'
import { mkdirSync, rmSync, statSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import * as z from 'zod'
import { listFolder, readText, replaceFileSync, syncPath, tryTo } from '../../system/files.ts'

const recordSchema = z.object({
  /** The engine did not have it before Berth asked for it, so Berth may remove it. */
  brought: z.boolean(),
  /** The tags that Berth's pulls gave it. One with any other is someone else's too. */
  tags: z.array(z.string()),
  /** The `push` that it was loaded for. */
  pushed: z.string().optional(),
  /** Only for a private image: a hash of each login, or of none, that its registry has given it to. */
  proofs: z.array(z.string()).optional(),
})
export type ImageRecord = z.infer<typeof recordSchema>

/** What a record that cannot be read stands for: an image that is kept, and that needs its registry's consent. */
const unreadable: ImageRecord = { brought: false, tags: [], proofs: [] }

/**
 * What this node knows of its engine's images. `HEX.json` is of the image with that id, and its modification time is
 * the image's last use. `UUID.pull` holds the name of an image that is being pulled with a login.
 */
export class ImageRecords {
  private readonly records = new Map<string, ImageRecord>()
  private readonly pulls = new Map<string, string>()

  constructor(private readonly dir: string) {
    for (const name of listFolder(dir)) {
      const text = readText(join(dir, name)) ?? ''
      const hex = /^([0-9a-f]{64})\.json$/.exec(name)?.[1]
      if (hex) this.records.set(`sha256:${hex}`, parse(text))
      else if (name.endsWith('.pull')) this.pulls.set(name, text)
    }
  }

  get(id: string): ImageRecord | undefined {
    return this.records.get(id)
  }

  all(): [id: string, record: ImageRecord][] {
    return [...this.records]
  }

  async put(id: string, record: ImageRecord): Promise<void> {
    this.records.set(id, record)
    await this.write(fileOf(id), JSON.stringify(record))
  }

  delete(id: string): void {
    rmSync(join(this.dir, fileOf(id)), { force: true })
    this.records.delete(id)
  }

  noteUse(id: string): void {
    const now = new Date()
    if (this.records.has(id)) tryTo(() => utimesSync(join(this.dir, fileOf(id)), now, now))
  }

  unusedMs(id: string): number {
    return this.ageMs(fileOf(id))
  }

  /** A pull can outlast its daemon, and what it brings must be private even then. Resolves with a key for `endPull`. */
  async beginPull(reference: string): Promise<string> {
    const key = `${randomUUID()}.pull`
    await this.write(key, reference)
    this.pulls.set(key, reference)
    return key
  }

  endPull(key: string): void {
    rmSync(join(this.dir, key), { force: true })
    this.pulls.delete(key)
  }

  openPulls(): [key: string, reference: string][] {
    return [...this.pulls]
  }

  /** A time far in the future means that the clock has stepped back, and must not keep a file for ever. */
  ageMs(name: string): number {
    return Math.abs(Date.now() - (statSync(join(this.dir, name), { throwIfNoEntry: false })?.mtimeMs ?? Date.now()))
  }

  private async write(name: string, text: string): Promise<void> {
    const path = join(this.dir, name)
    mkdirSync(this.dir, { recursive: true, mode: 0o700 })
    replaceFileSync(path, text, { mode: 0o600, flush: false })
    await syncPath(path)
    await syncPath(this.dir)
  }
}

const fileOf = (id: string): string => `${id.slice('sha256:'.length)}.json`

function parse(text: string): ImageRecord {
  try {
    return recordSchema.parse(JSON.parse(text))
  } catch {
    return unreadable
  }
}
