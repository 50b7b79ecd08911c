import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { readText } from '../system/files.ts'
import { groupMembers, killGroup } from './cgroup.ts'
import type { ContainerTrace } from './container.ts'
import { type Identity, inspect, isAlive, listProcesses, type ProcessInfo, signalProcess } from './processes.ts'

/** Where no cgroup holds a run, this variable tells it from its hooks and probes, which share `BERTH_DECISION`. */
export const markVariable = 'BERTH_RUN'

/** All that it takes to find a run's processes, also for a later supervisor. */
export interface Trace {
  /** Unique to the run. Its cgroups and its container are named so. */
  mark: string
  /** The first process, which leads a session. */
  leader?: Identity
  /** Its cgroups. The first holds the whole tree; any others only limit it. */
  groups: string[]
  /** The `BERTH_DECISION` of an instance that has no cgroup. */
  decision?: string
  container?: ContainerTrace
}

export function newMark(): string {
  return `berth-${randomBytes(8).toString('hex')}`
}

/** The processes of one run. */
export class Tree {
  /** A descendant stays a member after its parent has died. */
  private known = new Map<number, number>()

  /** `ownSession` says that the leader was watched until now, so that its number cannot yet name another session. */
  constructor(
    private readonly trace: Trace,
    private ownSession: boolean,
  ) {}

  /** Sends the signal, if any, to every member. Resolves with whether there was one. */
  async sweep(signal?: NodeJS.Signals): Promise<boolean> {
    // A later supervisor may see cgroups mounted elsewhere, or not at all.
    const [group] = this.trace.groups.slice(0, 1).filter(existsSync)
    const members = group ? this.inGroup(group) : await this.search()
    if (group && signal === 'SIGKILL') killGroup(group)
    if (signal) for (const member of members) signalProcess(member, signal)
    return members.length > 0
  }

  private inGroup(group: string): Identity[] {
    const { leader } = this.trace
    // One that has gone since the listing may have forked first, so it still counts, under a time that matches nothing.
    const members: Identity[] = groupMembers(group).map((pid) => inspect(pid) ?? { pid, startTicks: -1 })
    // The leader joins its group a moment after it is spawned.
    if (leader && !members.some(({ pid }) => pid === leader.pid) && isAlive(leader)) members.push(leader)
    return members
  }

  private async search(): Promise<Identity[]> {
    const { leader = { pid: -1, startTicks: 0 } } = this.trace
    const candidates = (await listProcesses()).filter(({ startTicks }) => startTicks >= leader.startTicks)
    const holder = candidates.find(({ pid }) => pid === leader.pid)
    if (holder) this.ownSession = holder.startTicks === leader.startTicks
    else this.ownSession &&= candidates.some(({ session }) => session === leader.pid)

    const sessions = new Set(this.ownSession ? [leader.pid] : [])
    const members = new Map<number, ProcessInfo>()
    for (const candidate of candidates) {
      const sign = this.known.get(candidate.pid) === candidate.startTicks ? 'known' : this.signOn(candidate)
      if (sign) members.set(candidate.pid, candidate)
      // A session cannot be joined, so one that holds a marked process was made by this run.
      if (sign === 'mark') sessions.add(candidate.session)
    }
    for (let before = -1; before !== members.size; ) {
      before = members.size
      for (const candidate of candidates) {
        if (sessions.has(candidate.session) || members.has(candidate.parent)) members.set(candidate.pid, candidate)
      }
    }
    this.known = new Map([...members.values()].map(({ pid, startTicks }) => [pid, startTicks]))
    return [...members.values()].filter(({ dead }) => !dead)
  }

  private signOn({ pid }: Identity): 'mark' | 'decision' | undefined {
    const { mark, decision } = this.trace
    const env = `\0${readText(`/proc/${pid}/environ`) ?? ''}`
    if (env.includes(`\0${markVariable}=`)) return env.includes(`\0${markVariable}=${mark}\0`) ? 'mark' : undefined
    return decision && env.includes(`\0BERTH_DECISION=${decision}\0`) ? 'decision' : undefined
  }
}
