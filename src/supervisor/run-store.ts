import { closeSync, constants, mkdirSync, openSync, rmSync, statSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import type { RunKey } from '../host/runtime.ts'
import type { Exit } from '../model/exit.ts'
import { bootId } from '../system/boot.ts'
import { listFolder, readIfPresent, tryTo } from '../system/files.ts'
import { fileName, recordsDir } from './layout.ts'
import type { RunLocator } from './locator.ts'
import { parseObject } from './protocol.ts'

const recordVersion = 1
/** A record is overwritten in place: one write of one page cannot be torn by a kill, and needs no new space. */
const recordBytes = 4096
const keptAttempts = 4

export interface Outcome {
  started: boolean
  exit: Exit
}

/** An attempt that has no outcome yet, and so may have processes. */
export interface LiveAttempt {
  attempt: number
  boot: string
  graceMs: number
  /** The id of the supervisor that has it. Release 0.1 gives none. */
  supervisor?: string
  /** Stored under this name, which version 1 of the record fixes. */
  trace: RunLocator
}

interface RunRecord {
  version: number
  live?: LiveAttempt
  ended: (Outcome & { attempt: number })[]
  /** Attempts below this were dropped from `ended`, or lost. */
  floor: number
}

export function unknown(message: string): Outcome {
  return { started: true, exit: { reason: 'Unknown', message } }
}

/** One small file for each id, with its live attempt and its last few outcomes. */
export class RunStore {
  readonly boot: string = bootId()
  private readonly folder: string
  /** Records that could not be written. They are read from here until a later write succeeds. */
  private readonly unsaved = new Map<string, RunRecord>()

  constructor(dir: string) {
    this.folder = recordsDir(dir)
  }

  /** The attempts that an earlier supervisor left without an outcome. */
  *unfinished(): Iterable<[id: string, live: LiveAttempt]> {
    for (const id of listFolder(this.folder)) {
      const record = this.read(id)
      if (record !== 'damaged' && record.live) yield [id, record.live]
    }
  }

  /** A power loss may have left them empty, and nobody would ask for them again. */
  removeDamaged(suffix: string): void {
    for (const id of listFolder(this.folder)) if (id.endsWith(suffix) && this.isDamaged(id)) this.remove(id)
  }

  outcome({ id, attempt }: RunKey): Outcome | undefined {
    const record = this.read(id)
    if (record === 'damaged') return undefined
    const ended = record.ended.find((entry) => entry.attempt === attempt)
    return ended ?? (attempt < record.floor ? unknown('its record is no longer there') : undefined)
  }

  live({ id, attempt }: RunKey): LiveAttempt | undefined {
    const record = this.read(id)
    return record !== 'damaged' && record.live?.attempt === attempt ? record.live : undefined
  }

  /** Of an attempt that has not ended. */
  locator(key: RunKey): RunLocator | undefined {
    const live = this.live(key)
    return live?.boot === this.boot ? live.trace : undefined
  }

  isDamaged(id: string): boolean {
    return this.read(id) === 'damaged'
  }

  /** Throws if it cannot be written, and then the attempt must not run. */
  begin(id: string, live: LiveAttempt): void {
    this.write(id, { ...this.readOrEmpty(id, live.attempt), live })
    this.unsaved.delete(id)
  }

  end({ id, attempt }: RunKey, outcome: Outcome): void {
    const record = withOutcome(this.readOrEmpty(id, attempt), { ...outcome, attempt })
    if (tryTo(() => this.write(id, record))) this.unsaved.delete(id)
    else this.unsaved.set(id, record)
  }

  /** Says whether everything is on disk now. A successor may have gone on to a later attempt meanwhile. */
  flush(): boolean {
    for (const [id, unsaved] of [...this.unsaved]) {
      const { ended, floor } = unsaved
      this.unsaved.delete(id)
      if (!tryTo(() => this.write(id, ended.reduce(withOutcome, this.readOrEmpty(id, floor)))))
        this.unsaved.set(id, unsaved)
    }
    return this.unsaved.size === 0
  }

  remove(id: string): void {
    this.unsaved.delete(id)
    rmSync(join(this.folder, fileName(id)), { force: true })
  }

  private read(id: string): RunRecord | 'damaged' {
    const unsaved = this.unsaved.get(id)
    if (unsaved) return unsaved
    const path = join(this.folder, id)
    // Most ids are new, and the error for a missing file takes longer than this.
    const text = statSync(path, { throwIfNoEntry: false }) && readIfPresent(path)
    if (text === undefined) return emptyRecord(0)
    const record = parseObject(text.slice(0, text.indexOf('\n'))) as RunRecord | undefined
    return record?.version === recordVersion && Array.isArray(record.ended) ? record : 'damaged'
  }

  /** Where the record cannot be read, nothing is known of the attempts before this one. */
  private readOrEmpty(id: string, attempt: number): RunRecord {
    try {
      const record = this.read(id)
      return record === 'damaged' ? emptyRecord(attempt) : record
    } catch {
      return emptyRecord(attempt)
    }
  }

  private write(id: string, record: RunRecord): void {
    const line = Buffer.from(`${JSON.stringify(record)}\n`)
    const page = Buffer.concat([line, Buffer.alloc(Math.max(0, recordBytes - line.length), ' ')])
    mkdirSync(this.folder, { recursive: true, mode: 0o700 })
    const fd = openSync(join(this.folder, fileName(id)), constants.O_WRONLY | constants.O_CREAT, 0o600)
    try {
      // After a short write the next one gives the cause.
      for (let at = 0; at < page.length; ) at += writeSync(fd, page, at, page.length - at, at)
    } finally {
      closeSync(fd)
    }
  }
}

function withOutcome(record: RunRecord, outcome: RunRecord['ended'][number]): RunRecord {
  const { attempt } = outcome
  const all = [...record.ended.filter((other) => other.attempt !== attempt), outcome].sort(
    (a, b) => a.attempt - b.attempt,
  )
  const dropped = all.at(-keptAttempts - 1)
  return {
    ...record,
    live: record.live?.attempt === attempt ? undefined : record.live,
    ended: all.slice(-keptAttempts),
    floor: Math.max(record.floor, dropped ? dropped.attempt + 1 : 0),
  }
}

function emptyRecord(floor: number): RunRecord {
  return { version: recordVersion, ended: [], floor }
}
