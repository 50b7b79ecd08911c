import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { setTimeout as delay } from 'node:timers/promises'
import { readText } from '../../system/files.ts'
import { groupMembers, killGroup, removeGroups } from '../cgroups/groups.ts'
import { execVariable, type Handle, markVariable, type RunLocator } from '../locator.ts'
import { type Identity, inspect, isAlive, listProcesses, type ProcessInfo, signalProcess } from '../processes.ts'

/** The processes of one run. */
export class ProcessTree {
  /** A descendant stays a member after its parent has died. */
  private known = new Map<number, number>()

  /** `ownSession` says that the leader was watched until now, so that its number cannot yet name another session. */
  constructor(
    private readonly locator: RunLocator,
    private ownSession: boolean,
  ) {}

  async members(): Promise<Identity[]> {
    const { group } = this
    return group ? this.inGroup(group) : this.search()
  }

  /** Sends the signal, if any, to every member. Resolves with whether there was one. */
  async signalAll(signal?: NodeJS.Signals): Promise<boolean> {
    const { group } = this
    const members = group ? this.inGroup(group) : await this.search()
    if (group && signal === 'SIGKILL') killGroup(group)
    if (signal) for (const member of members) signalProcess(member, signal)
    return members.length > 0
  }

  /** A later supervisor may see cgroups mounted elsewhere, or not at all. */
  private get group(): string | undefined {
    return this.locator.groups.slice(0, 1).find(existsSync)
  }

  private inGroup(group: string): Identity[] {
    const { leader } = this.locator
    // One that exited since the listing may have forked, so it counts. The start time -1 keeps signals from it.
    const members: Identity[] = groupMembers(group).map((pid) => inspect(pid) ?? { pid, startTicks: -1 })
    // The leader joins its group a moment after it is spawned.
    if (leader && !members.some(({ pid }) => pid === leader.pid) && isAlive(leader)) members.push(leader)
    return members
  }

  private async search(): Promise<Identity[]> {
    const { leader = { pid: -1, startTicks: 0 } } = this.locator
    const candidates = (await listProcesses()).filter(({ startTicks }) => startTicks >= leader.startTicks)
    const holder = candidates.find(({ pid }) => pid === leader.pid)
    if (holder) this.ownSession = holder.startTicks === leader.startTicks
    else this.ownSession &&= candidates.some(({ session }) => session === leader.pid)

    const sessions = new Set(this.ownSession ? [leader.pid] : [])
    const members = new Map<number, ProcessInfo>()
    for (const candidate of candidates) {
      const marker = this.known.get(candidate.pid) === candidate.startTicks ? 'known' : this.markerOf(candidate)
      if (marker) members.set(candidate.pid, candidate)
      // A session cannot be joined, so one that holds a marked process was made by this run.
      if (marker === 'mark') sessions.add(candidate.session)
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

  private markerOf({ pid }: Identity): 'mark' | 'decision' | undefined {
    const { mark, decision, exec } = this.locator
    const variable = exec ? execVariable : markVariable
    const env = `\0${readText(`/proc/${pid}/environ`) ?? ''}`
    if (env.includes(`\0${variable}=`)) return env.includes(`\0${variable}=${mark}\0`) ? 'mark' : undefined
    return decision && env.includes(`\0BERTH_DECISION=${decision}\0`) ? 'decision' : undefined
  }
}

export function processHandle(locator: RunLocator, watched: boolean): Handle {
  const tree = new ProcessTree(locator, watched)
  return {
    signalAll: (signal) => tree.signalAll(signal),
    release: async () => {
      if (locator.secrets) await rm(locator.secrets, { recursive: true, force: true })
      for (let pauseMs = 1; !removeGroups(locator.groups) && pauseMs < 2000; pauseMs *= 2) await delay(pauseMs)
    },
  }
}
