import { stat, statfs } from 'node:fs/promises'
import { join } from 'node:path'
import type { DiskUse } from '../model/disk-use.ts'
import type { Store } from '../store/store.ts'
import { ifMissing } from '../system/files.ts'
import { folderSize } from '../system/folder-size.ts'
import { type Environment, every, inBackground } from '../util/environment.ts'
import type { LevelDisk } from './adapters/level-disk.ts'

const folders = ['blobs', 'output', 'work', 'volumes', 'supervisor'] as const
/** A volume may hold millions of files, and `berth doctor` must answer in a moment. */
const entriesPerFolder = 5000
const sampleMs = 6 * 3_600_000
const samplesKept = 28
/** How often scrapes have the folders read. */
const freshMs = 60_000

type Sample = [ageMs: number, storeBytes: number]

/** Measures the state folder when asked, and the store a few times a day so that it can tell its growth. */
export class DiskMeter {
  private samples: Sample[]
  private last?: { atMs: number; use: Promise<DiskUse>; isRunning: boolean }

  constructor(
    private readonly env: Environment,
    private readonly parts: { dir: string; level: LevelDisk; store: Store },
  ) {
    this.samples = parts.store.table<Sample[]>('meta').get('sizes') ?? []
    inBackground(env, 'measuring the store', () => this.sample())
    every(env, sampleMs / 6, 'measuring the store', () => this.sample())
  }

  measure(): Promise<DiskUse> {
    if (this.last?.isRunning) return this.last.use
    const use = this.read().finally(() => {
      last.isRunning = false
    })
    const last = { atMs: this.env.clock.now(), use, isRunning: true }
    this.last = last
    return use
  }

  recent(): Promise<DiskUse> {
    return this.last && this.env.clock.now() - this.last.atMs < freshMs ? this.last.use : this.measure()
  }

  private async read(): Promise<DiskUse> {
    const { dir, level, store } = this.parts
    const { storeBytes, reserveBytes } = await this.storeSize()
    const [log, mirrors] = await Promise.all([level.bytesUnder(keysOf('log/')), level.bytesUnder(keysOf('mirror/'))])
    const others = folders.map(async (part) => ({ part, ...(await folderSize(join(dir, part), entriesPerFolder)) }))
    const parts: DiskUse['parts'] = [
      { part: 'log', bytes: log },
      { part: 'mirrors', bytes: mirrors },
      { part: 'state', bytes: Math.max(0, storeBytes - log - mirrors) },
      { part: 'reserve', bytes: reserveBytes },
      ...(await Promise.all(others)),
    ]
    const { bavail, bsize } = await statfs(dir)
    const [sinceMs, bytesThen] = this.samples[0] ?? [store.age(), storeBytes]
    return {
      parts,
      freeBytes: bavail * bsize,
      growth: { bytes: storeBytes - bytesThen, overMs: store.age() - sinceMs },
    }
  }

  /** It causes no write of its own, so an idle node stays idle. */
  private async sample(): Promise<void> {
    const { store } = this.parts
    const [lastMs = Number.NEGATIVE_INFINITY] = this.samples.at(-1) ?? []
    if (store.age() - lastMs < sampleMs) return
    const sample: Sample = [store.age(), (await this.storeSize()).storeBytes]
    this.samples = [...this.samples, sample].slice(-samplesKept)
    store.putWithNextBatch('meta', 'sizes', this.samples)
  }

  private async storeSize(): Promise<{ storeBytes: number; reserveBytes: number }> {
    const { path } = this.parts.level
    const reserveBytes = 512 * ((await stat(join(path, 'reserve')).catch(ifMissing))?.blocks ?? 0)
    const { bytes } = await folderSize(path, Number.POSITIVE_INFINITY)
    return { storeBytes: Math.max(0, bytes - reserveBytes), reserveBytes }
  }
}

function keysOf(log: string): string[] {
  return [log, `block/${log}`, `tree/${log}`]
}
