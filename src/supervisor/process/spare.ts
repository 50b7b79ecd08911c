import { statSync } from 'node:fs'
import { basename, dirname } from 'node:path'
import { tryTo } from '../../system/files.ts'
import type { Cgroups, Limits } from '../cgroups/groups.ts'
import { makeSearchOnly, probeSuffix, supervisorDir, workRoot } from '../layout.ts'
import { newMark, type RunLocator } from '../locator.ts'
import { signalProcess } from '../processes.ts'
import type { RunStore } from '../run-store.ts'
import type { User } from '../user.ts'
import type { Pipes } from './pipes.ts'
import { type Command, type EmptyGate, fitsEmptyGate, type GatedProcess, spawnEmptyGate } from './start-gate.ts'
import { processHandle } from './tree.ts'

/** The next spare is made once no process has been started for this long, so that it takes no time from one. */
const quietMs = 20
/** Linux dates a process from its fork, so this bounds how much too early a workload's start time is in /proc. */
const renewMs = 60_000
const usualLimits: Limits = { metered: true }

/** A shell that is in its cgroups and has its pipes and user, and waits to be told what to become. */
interface Spare {
  locator: RunLocator
  gate: EmptyGate
  /** Of the folder that it waits in, which may be replaced meanwhile. */
  inode: string | undefined
}

/** Keeps one spare ready, which takes the fork, the cgroups and the shell's start out of the next instance's start. */
export class Spares {
  private wanted: { user: User | undefined } | undefined
  private ready: Spare | undefined
  private timer: NodeJS.Timeout | undefined
  private changes = 0

  constructor(
    private readonly parts: { dir: string; cgroups: Cgroups; pipes: Pipes; records: RunStore },
    /** The supervisor must not exit during such work. */
    private readonly whileBusy: (work: () => Promise<void>) => Promise<void>,
  ) {}

  keep(user: User | undefined): void {
    this.drop()
    this.wanted = { user }
    this.makeIn(0)
  }

  /** Until the next `keep`. */
  drop(): void {
    this.wanted = undefined
    this.discardReady()
  }

  /**
   * Loads the command into the spare, if there is one that fits. `adopt` is called first, and is to record its mark,
   * groups and leader as the run's.
   */
  take(command: Omit<Command, 'joins'>, limits: Limits, adopt: (spare: RunLocator) => void): GatedProcess | undefined {
    const spare = this.ready
    const isStale = !spare || spare.inode !== inodeOf(workRoot(this.parts.dir))
    if (isStale) {
      this.discardReady()
      this.makeIn(quietMs)
    }
    if (isStale || !this.fits(spare, command, limits)) return undefined
    this.ready = undefined
    this.makeIn(quietMs)
    try {
      // Another process of its user may have stopped or killed it.
      if (!signalProcess(spare.gate.leader, 'SIGCONT')) return void this.discard(spare)
      // First, since a successor would end whatever that record names.
      this.parts.records.remove(idOf(spare.locator))
      adopt({ ...spare.locator, leader: spare.gate.leader })
      spare.gate.load(command, basename(command.cwd))
    } catch (error) {
      this.discard(spare)
      throw error
    }
    return spare.gate
  }

  private fits({ locator }: Spare, command: Omit<Command, 'joins'>, limits: Limits): boolean {
    const { dir, cgroups } = this.parts
    const { cwd, user } = command
    if (dirname(cwd) !== workRoot(dir) || !fitsEmptyGate(command)) return false
    if (user?.uid !== locator.user?.uid || user?.gid !== locator.user?.gid) return false
    // It enters the folder as the workload's user, whereas a new process enters it as the supervisor's.
    const { uid, mode } = statSync(cwd)
    const mayEnter = uid === (user?.uid ?? process.geteuid?.()) && (mode & 0o100) !== 0
    return mayEnter && cgroups.paths(locator.mark, limits).every((group) => locator.groups.includes(group))
  }

  private makeIn(ms: number): void {
    clearTimeout(this.timer)
    if (this.wanted) this.timer = setTimeout(() => void this.whileBusy(() => this.make()), ms)
  }

  /** If it cannot be made, a start does without, and reports the cause if it meets it too. */
  private async make(): Promise<void> {
    const { dir, cgroups, pipes, records } = this.parts
    this.discardReady()
    this.makeIn(renewMs)
    const { changes } = this
    const mark = newMark()
    const locator = { mark, groups: cgroups.paths(mark, usualLimits), user: this.wanted?.user }
    // Only cgroups tell its tree from an older process. And a state folder that has been moved must not be made anew.
    if (locator.groups.length === 0 || inodeOf(supervisorDir(dir)) !== inodeOf('.')) return
    try {
      records.begin(idOf(locator), { attempt: 0, boot: records.boot, graceMs: 0, trace: locator })
      makeSearchOnly(workRoot(dir), locator.user)
      const joins = cgroups.create(mark, usualLimits)
      const inode = inodeOf(workRoot(dir))
      const gate = await spawnEmptyGate({ cwd: workRoot(dir), user: locator.user, joins }, pipes)
      if (changes === this.changes) this.ready = { locator, gate, inode }
      else this.discard({ locator, gate, inode })
    } catch {
      await this.release(locator)
    }
  }

  private discardReady(): void {
    clearTimeout(this.timer)
    this.changes++
    if (this.ready) this.discard(this.ready)
    this.ready = undefined
  }

  private discard({ locator, gate }: Spare): void {
    void this.whileBusy(async () => {
      signalProcess(gate.leader, 'SIGKILL')
      gate.abandon()
      gate.stdout.destroy()
      gate.stderr.destroy()
      await gate.exited
      await this.release(locator)
    })
  }

  private async release(locator: RunLocator): Promise<void> {
    await processHandle(locator, true)
      .release()
      .catch(() => {})
    tryTo(() => this.parts.records.remove(idOf(locator)))
  }
}

/** Recorded as a probe is, so that the next supervisor removes its cgroups if this one is killed. */
function idOf({ mark }: RunLocator): string {
  return `${mark}${probeSuffix}`
}

function inodeOf(path: string): string | undefined {
  let inode: string | undefined
  tryTo(() => {
    const { dev, ino } = statSync(path, { bigint: true })
    inode = `${dev} ${ino}`
  })
  return inode
}
