import { appendFile, lstat, mkdir, mkdtemp, readdir, readFile, rename, rm } from 'node:fs/promises'
import { basename, dirname, join, normalize, resolve } from 'node:path'
import type { BerthClient } from '../../api/client.ts'
import type { InstanceView, WorkloadView } from '../../model/views.ts'
import { isCurrent, progressRemark, runsOnce, slotTotal } from '../../model/workload-state.ts'
import { errnoOf, ifMissing } from '../../system/files.ts'
import { mapAtOnce } from '../../util/at-once.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import { startingOver } from '../failover.ts'
import { note } from '../terminal.ts'
import { requireObserved } from '../views/listing.ts'
import { type Received, receiveCopy } from './receiver.ts'
import { syncIfPossible, syncTree } from './sync.ts'

// `cp --all`: one copy for each slot, in DEST/SLOT/. Each appears whole, and a journal in DEST says which are done.

export interface CopyAllRequest {
  name: string
  path: string
  dest: string
  signal: AbortSignal
}

export interface SlotCopy extends Partial<Received> {
  slot: number | string
  /** `kept`: an earlier command copied the same run. `skipped`: it was cancelled, and has no such path. */
  state: 'copied' | 'kept' | 'skipped' | 'failed'
  /** Of a job's slot: it has not ended, so its files may still change. */
  running?: boolean
  error?: string
}

export interface CopiedAll {
  slots: SlotCopy[]
  /** How many slots there are, how many of them wait for a try, and how many will never start. */
  total: number
  waiting: number
  neverStarted: number
  /** Why there may be other slots, or later runs of these. The counts are then only of those that were found. */
  doubt?: string
}

const copiesAtOnce = 4
const ownFolder = '.berth-cp'

/** What a place in DEST holds. `final`: all of a run that had ended. */
interface Line {
  target: string
  source: string
  instance: string
  final: boolean
}

class Journal {
  private constructor(
    private readonly file: string,
    private readonly lines: Map<string, Line>,
  ) {}

  static async open(file: string): Promise<Journal> {
    const text = (await readFile(file, 'utf8').catch(ifMissing)) ?? ''
    const lines = text.split('\n').flatMap((line): Line[] => {
      try {
        const parsed = JSON.parse(line)
        return typeof parsed.target === 'string' ? [parsed] : []
      } catch {
        // The command that wrote it was killed.
        return []
      }
    })
    return new Journal(file, new Map(lines.map((line) => [line.target, line])))
  }

  get(target: string): Line | undefined {
    return this.lines.get(target)
  }

  /**
   * A repeated line is left out, so that copying a running slot again and again does not lengthen the file. A `final`
   * line is not synced, since its loss costs only another copy.
   */
  async add(line: Line): Promise<void> {
    const text = JSON.stringify(line)
    if (text !== JSON.stringify(this.get(line.target))) await appendFile(this.file, `\n${text}`, { flush: !line.final })
    this.lines.set(line.target, line)
  }
}

export async function copyAll(client: BerthClient, request: CopyAllRequest): Promise<CopiedAll> {
  const { name, dest, signal } = request
  const view = await client.call('GET /v1/workloads/:name', { params: { name } })
  const all = await client.call('GET /v1/instances', { query: { workload: name } })
  // While one copy replaces another, the one that runs has the files.
  const ordered = all.toSorted((a, b) => Number(a.state === 'running') - Number(b.state === 'running'))
  const bySlot = new Map(ordered.map((instance) => [instance.slot, instance]))
  if (bySlot.size === 0) {
    await requireObserved(client, name, {})
    throw new BerthError('not-started', `no slot of ${name} has started. See: berth get ${name}`)
  }
  const instances = [...new Set(all.map(({ slot }) => slot))].flatMap((slot) => bySlot.get(slot) ?? [])
  const staging = await makeStaging(join(dest, ownFolder)).catch((cause: unknown) => {
    throw new BerthError('invalid', `cannot write to ${quote(dest)}: ${messageOf(cause)}`, { cause })
  })
  const copier = new SlotCopier(client, request, view, await Journal.open(join(dest, ownFolder, 'journal')), staging)
  const copies = await mapAtOnce(instances, copiesAtOnce, async (one) => (signal.aborted ? [] : copier.copy(one)))
  await rm(staging, { recursive: true, force: true })
  signal.throwIfAborted()
  const slots = copies.flat()
  const total = Math.max(slotTotal(view.status.slots), slots.length)
  const unended = instances.filter(({ state }) => state !== 'exited').length
  const waiting = Math.max(0, view.status.slots.wanted - unended)
  const doubt = doubtOf(view, slots.length)
  return { slots, total, waiting, neverStarted: doubt ? 0 : Math.max(0, total - slots.length - waiting), doubt }
}

function doubtOf(view: WorkloadView, listed: number): string | undefined {
  if (!isCurrent(view)) return progressRemark(view).message
  const { succeeded, failed } = view.status.slots
  return runsOnce(view) && listed < succeeded + failed ? 'no peer has listed all that have ended' : undefined
}

function hasExited(pid: number): boolean {
  try {
    process.kill(pid, 0)
    return false
  } catch (error) {
    return errnoOf(error) !== 'EPERM'
  }
}

/** Each command has a folder of its own, since several may copy into one DEST. Those of killed commands are removed. */
async function makeStaging(parent: string): Promise<string> {
  await mkdir(parent, { recursive: true })
  for (const name of await readdir(parent)) {
    const pid = Number(/^partial-(\d+)-/.exec(name)?.[1])
    if (pid && hasExited(pid)) await rm(join(parent, name), { recursive: true, force: true })
  }
  return mkdtemp(join(parent, `partial-${process.pid}-`))
}

class SlotCopier {
  /** So that a host which is away costs one wait, and not one for each of its slots. */
  private readonly unreachable = new Map<string, unknown>()

  constructor(
    private readonly client: BerthClient,
    private readonly request: CopyAllRequest,
    private readonly view: WorkloadView,
    private readonly journal: Journal,
    private readonly staging: string,
  ) {}

  async copy(instance: InstanceView): Promise<SlotCopy> {
    const { slot, nodeId, reason } = instance
    try {
      return await this.copyOrThrow(instance)
    } catch (error) {
      if (hasCode(error, 'unreachable')) this.unreachable.set(nodeId, error)
      if (reason === 'Stopped' && hasCode(error, 'not-found')) return { slot, state: 'skipped' }
      if (!this.request.signal.aborted) note(`berth: slot ${slot}: ${messageOf(error)}`)
      return { slot, state: 'failed', error: messageOf(error) }
    }
  }

  private async copyOrThrow({ id, slot, nodeId, state }: InstanceView): Promise<SlotCopy> {
    const { client, journal } = this
    const { name, path, dest, signal } = this.request
    // The slot's name comes from another node, and must not lead out of DEST.
    if (!/^\w[\w.,:=+@-]{0,127}$/.test(String(slot))) throw new BerthError('malformed', 'that is no name for a folder')
    const target = join(String(slot), basename(normalize(path)))
    const place = resolve(dest, target)
    const line = { target, source: `${name}:${join(path, '.').replace(/\/$/, '')}`, instance: id, final: false }
    const known = journal.get(target)
    const exists = (await lstat(place).catch(ifMissing)) !== undefined
    if (exists && known?.source !== line.source)
      throw new BerthError('conflict', `${quote(place)} is in the way. Remove it, or copy to another place`)
    if (exists && known?.final && known.instance === id) return { slot, state: 'kept', path: place }
    if (this.unreachable.has(nodeId)) throw this.unreachable.get(nodeId)

    const folder = await mkdtemp(join(this.staging, 'slot-'))
    try {
      const query = { path, instance: id }
      const asked = { params: { name }, query, signal, timeoutMs: Number.POSITIVE_INFINITY }
      const received = await startingOver(client, () =>
        receiveCopy(client.lines('GET /v1/workloads/:name/files', asked), path, join(folder, 'new')),
      )
      await syncTree(received.path)
      // Before the rename, so that after a kill the next command does not take this copy for a user's file.
      await journal.add(line)
      await mkdir(dirname(place), { recursive: true })
      if (exists) await rename(place, join(folder, 'old'))
      await rename(received.path, place)
      await syncIfPossible(dirname(place))
      const hasEnded = state === 'exited'
      if (hasEnded) await journal.add({ ...line, final: true })
      return {
        slot,
        state: 'copied',
        ...received,
        path: place,
        running: (!hasEnded && runsOnce(this.view)) || undefined,
      }
    } finally {
      await rm(folder, { recursive: true, force: true })
    }
  }
}

/** In words, and whether every slot that has or will have files is there for good. */
export function describeCopies(copies: CopiedAll): { text: string; isWhole: boolean } {
  const { slots, total, waiting, neverStarted, doubt } = copies
  const count = (wanted: SlotCopy['state']): number => slots.filter(({ state }) => state === wanted).length
  const running = slots.filter((slot) => slot.running).length
  const counts = {
    'there already': count('kept'),
    'not copied': count('failed'),
    'copied while still running': running,
    'yet to run': waiting,
    'cancelled with nothing to copy': count('skipped') + neverStarted,
  }
  const rest = Object.entries(counts).flatMap(([words, number]) => (number > 0 ? `, ${number} ${words}` : []))
  if (doubt) rest.push(`, but there may be more: ${doubt}`)
  return {
    text: `${count('copied') - running} of ${total} ${total === 1 ? 'slot' : 'slots'} copied${rest.join('')}`,
    isWhole: !doubt && count('failed') + running + waiting === 0,
  }
}
