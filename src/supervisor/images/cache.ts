import { join } from 'node:path'
import type { Image } from '../../host/runtime.ts'
import type { ImagePin } from '../../model/image.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { Mutex } from '../../util/mutex.ts'
import { runEngine } from '../container/engine.ts'
import type { EngineFinder } from '../container/engine-finder.ts'
import { writeToEngine } from '../container/engine-streams.ts'
import type { Engine } from '../protocol.ts'
import { type Inspected, idOf, imageOf, inspectImage, listImages, pullImage } from './images.ts'
import { ImagePuller } from './puller.ts'
import { type ImageRecord, ImageRecords } from './records.ts'
import { LoginFiles } from './registry-login.ts'

const hourMs = 60 * 60_000
/** The peers still have a pushed image. A pulled one stays long enough that a daily job finds it. */
const keptMs = { pushed: hourMs, pulled: 25 * hourMs }
const loadMs = hourMs

export interface PushedImage {
  name: string
  /** Of its configuration. */
  hash: string
  layers: string[]
  /** A tar for `load`. */
  archive(): AsyncIterable<Buffer>
}

/** Brings images to this node's engine, and removes them again. It removes no image that it did not bring. */
export class ImageCache {
  private readonly records: ImageRecords
  private readonly logins: LoginFiles
  /** Replicas that start together wait for one load. */
  private readonly loads = new Mutex()
  private removal: Promise<unknown> = Promise.resolve()

  constructor(
    dir: string,
    private readonly finder: Pick<EngineFinder, 'find'>,
  ) {
    this.records = new ImageRecords(join(dir, 'images'))
    this.logins = new LoginFiles(dir)
  }

  async pull(name: string, signal: AbortSignal, pin?: ImagePin, login?: string): Promise<Image> {
    const source = new ImagePuller(this.records, this.logins, { engine: await this.finder.find(), name, login, signal })
    return this.use(() => pullImage(source, name, signal, pin))
  }

  async load(image: PushedImage, signal: AbortSignal): Promise<Image> {
    const engine = await this.finder.find()
    // With containerd's store, Docker's id for an image is not the hash of its configuration.
    const find = (): Promise<Inspected> => {
      const id = this.records.all().find(([, { pushed }]) => pushed === image.hash)?.[0]
      return inspectImage(engine, id ?? image.hash, signal)
    }
    const load = (): Promise<Inspected> => find().catch(() => this.loadNow(engine, image, signal))
    return this.use(async () =>
      imageOf(await find().catch(() => unlessAborted(this.loads.run(load), signal)), image.name),
    )
  }

  /** Asks the engine only if there is something to remove. One image that cannot be removed holds up no other. */
  async removeUnused(needed: Set<string>, onRemoved: (id: string) => void): Promise<void> {
    const { records } = this
    for (const id of needed) records.noteUse(id)
    await this.settlePulls()
    const isDue = (id: string, { pushed }: ImageRecord): boolean =>
      !needed.has(id) && records.unusedMs(id) >= keptMs[pushed ? 'pushed' : 'pulled']
    const due = records.all().filter(([id, record]) => isDue(id, record))
    if (due.length === 0) return
    const engine = await this.finder.find()
    const present = await listImages(engine)
    const faults: string[] = []
    for (const [id] of due) {
      const record = records.get(id)
      if (!record || !isDue(id, record)) continue
      if (!present.has(id)) records.delete(id)
      else if (record.brought) {
        this.removal = this.remove(engine, id, record).then(
          (removed) => removed && onRemoved(id),
          (error: unknown) => faults.push(`${id}: ${messageOf(error)}`),
        )
        await this.removal
      }
    }
    if (faults.length > 0) throw new BerthError('unavailable', `the engine did not remove ${faults[0]}`)
  }

  /** An image that was found while a removal began may be gone, so it is looked for again. */
  private async use(obtain: () => Promise<Image>): Promise<Image> {
    for (;;) {
      const { removal } = this
      await removal
      const image = await obtain()
      this.records.noteUse(image.id)
      if (removal === this.removal) return image
    }
  }

  private async loadNow(engine: Engine, image: PushedImage, signal: AbortSignal): Promise<Inspected> {
    const { name, hash, layers } = image
    try {
      signal.throwIfAborted()
      const before = await listImages(engine, signal)
      // Where the id can be foretold, a load that outlasts this daemon leaves an image that is known to be pushed.
      if (!before.has(hash)) await this.records.put(hash, { brought: true, tags: [], pushed: hash })
      // It goes on when the instance is stopped, since the engine may do so anyway and the id would be lost.
      const printed = await writeToEngine(engine, ['load', '--quiet'], image.archive(), AbortSignal.timeout(loadMs))
      const found = await inspectImage(engine, /^Loaded image.*?(sha256:[0-9a-f]{64})/m.exec(printed)?.[1] ?? hash)
      const id = idOf(found)
      if (String(found.RootFS?.Layers ?? []) !== String(layers)) throw new Error('it has other layers than were sent')
      if (id === hash) return found
      if (!before.has(hash)) this.records.delete(hash)
      await this.records.put(id, { brought: !before.has(id), tags: [], ...this.records.get(id), pushed: hash })
      return found
    } catch (error) {
      signal.throwIfAborted()
      throw new BerthError('unavailable', `Could not load ${name}: ${messageOf(error)}`)
    }
  }

  /** Resolves with false if someone else has tagged it, or has a container of it. */
  private async remove(engine: Engine, id: string, { tags }: ImageRecord): Promise<boolean> {
    const present = (await inspectImage(engine, id)).RepoTags ?? []
    if (present.some((tag) => !tags.includes(tag))) return false
    if (await runEngine(engine, ['ps', '--all', '--quiet', `--filter=ancestor=${id.slice('sha256:'.length)}`]))
      return false
    // An engine refuses the id of an image with several tags. Unless told not to, it also removes untagged parents.
    for (const reference of [...present.slice(1), id]) await runEngine(engine, ['rmi', '--no-prune', reference])
    // podman keeps one that another image is built on, and says nothing.
    if ((await listImages(engine)).has(id)) return false
    this.records.delete(id)
    return true
  }

  /** What a pull with a login has left, after it was cut short, is recorded as private. */
  private async settlePulls(): Promise<void> {
    const { records } = this
    for (const [key, reference] of records.openPulls()) {
      if (records.ageMs(key) < keptMs.pulled) continue
      const engine = await this.finder.find()
      // An engine that is down must not pass for one that lacks the image.
      await listImages(engine)
      const found = await inspectImage(engine, reference).catch(() => undefined)
      if (found && !records.get(idOf(found))) await records.put(idOf(found), { brought: false, tags: [], proofs: [] })
      records.endPull(key)
    }
  }
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const giveUp = (): void => reject(signal.reason)
    if (signal.aborted) giveUp()
    else signal.addEventListener('abort', giveUp)
    work.then(resolve, reject).finally(() => signal.removeEventListener('abort', giveUp))
  })
}
