import { randomBytes } from 'node:crypto'
import type { Identity } from './processes.ts'
import type { Engine } from './protocol.ts'
import type { User } from './user.ts'

/** Where no cgroup holds a run, this variable tells it from its hooks and probes, which share `BERTH_DECISION`. */
export const markVariable = 'BERTH_RUN'
/** The same for an exec, which has its instance's `BERTH_RUN` too. It is always set. */
export const execVariable = 'BERTH_EXEC'

/** What identifies a run's processes. It is stored, so that a later supervisor can find them too. */
export interface RunLocator {
  /** Unique to the run. It is the name of its cgroups and of its container. */
  mark: string
  /** The first process, which leads a session. */
  leader?: Identity
  /** Its cgroups. The first holds the whole tree; any others only limit or measure it. */
  groups: string[]
  /** The `BERTH_DECISION` of an instance that has no cgroup. */
  decision?: string
  /** The folder of its secret files. */
  secrets?: string
  /** Of a process: its supervisor listens on the addresses of its `connect`. */
  listens?: true
  /** Of a process: what an exec inside it is to have too. */
  user?: User
  fencingToken?: string
  /** It is an exec, so its mark is in `BERTH_EXEC`. */
  exec?: true
  container?: ContainerLocator
}

export interface ContainerLocator {
  engine: Engine
  /** Where the engine's commands for it run. */
  scratch: string
  /** Its first process, if this machine's /proc shows it. Signalling that is quicker than asking the engine. */
  init?: Identity
  /** What its image asks for in place of SIGTERM. */
  stopSignal?: string
  /** How the paths of the volumes that it was filling begin. */
  staging?: string
  /** The one of this node's own networks that it is on. */
  network?: string
  /** The container that holds its network. */
  holder?: string
}

/** What it takes to end a run, including one that an earlier supervisor started. */
export interface Handle {
  /** Sends the signal, if any, to all its processes. Resolves with whether any was still alive. */
  signalAll(signal?: NodeJS.Signals): Promise<boolean>
  /** Frees its cgroups or container. Call it once no process is left. */
  release(): Promise<void>
}

export function isMark(name: string): boolean {
  return /^berth-[0-9a-f]{16}$/.test(name)
}

export function newMark(): string {
  return `berth-${randomBytes(8).toString('hex')}`
}
