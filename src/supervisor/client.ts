import { homedir } from 'node:os'
import { join, resolve } from 'node:path'
import type { Abilities, Deadline, Launch, Probe, RunKey, Runtime } from '../host/runtime.ts'
import type { Diagnostics } from '../model/diagnostics.ts'
import { BerthError, messageOf } from '../model/errors.ts'
import type { Exit } from '../model/exit.ts'
import type { NodeFile } from '../model/node-file.ts'
import { makePassage, workDir } from './layout.ts'
import { Link } from './link.ts'
import { PortPicker } from './ports.ts'
import { probeHttp, probeTcp, within } from './probes.ts'
import type { Setup } from './protocol.ts'
import { tryTo } from './system.ts'
import { findWorkloadUser, type User } from './user.ts'

export interface SupervisedRuntimeOptions {
  /** The node's state folder. */
  dir: string
  nodeFile: NodeFile
  /** Where hooks run: the folder of the node file. */
  hookDir: string
  diagnostics: Diagnostics
}

/** The daemon's side of the supervisor. Throws if the daemon is root and the node file's `user` does not exist. */
export class SupervisedRuntime implements Runtime {
  private readonly dir: string
  private readonly link: Link
  private readonly setup: Setup
  private readonly ports = new PortPicker()

  constructor({ dir, nodeFile, hookDir, diagnostics }: SupervisedRuntimeOptions) {
    this.dir = resolve(dir)
    this.link = new Link(this.dir, diagnostics)
    this.setup = {
      user: findWorkloadUser(nodeFile.user),
      hookDir: resolve(hookDir),
      hookHome: homedir(),
      runFlags: nodeFile.containers.runFlags,
    }
    tryTo(() => makePassage(join(this.dir, 'work')))
  }

  /** Lets go of the supervisor. Workloads keep running, and calls that are pending never settle. */
  close(): void {
    this.link.close()
  }

  /** Its parent exists. The folder itself is made by the first start, unless files were unpacked there before. */
  workDir(id: string): string {
    return workDir(this.dir, id)
  }

  /** Who must own unpacked files. There is none where workloads run as the daemon's own user. */
  workloadUser(): User | undefined {
    return this.setup.user
  }

  async abilities(): Promise<Abilities> {
    return { runtimes: ['process'], warnings: [] }
  }

  async pull(_image: string, _signal: AbortSignal): Promise<{ pinned: string; digest: string }> {
    throw new BerthError('unavailable', 'This node runs no containers.')
  }

  async start(launch: Launch): Promise<boolean> {
    return this.link.call('start', { launch, setup: this.setup }).catch(() => false)
  }

  wait({ id, attempt }: RunKey): Promise<Exit> {
    return this.link
      .call('wait', { run: { id, attempt } })
      .catch((error: unknown) => ({ reason: 'Unknown', message: messageOf(error) }))
  }

  async stop({ id, attempt }: RunKey): Promise<void> {
    await this.link.call('stop', { run: { id, attempt } }).catch(() => {})
  }

  renew({ id, attempt }: RunKey, lease: Deadline): void {
    this.link.renew({ id, attempt }, lease)
  }

  probe(probe: Probe, timeoutMs: number): Promise<string | undefined> {
    return within(timeoutMs, async (signal) => {
      if (probe.kind === 'tcp') return probeTcp(probe.host, probe.port, signal)
      if (probe.kind === 'http') return probeHttp(probe.host, probe.port, probe.path, signal)
      const ask = { launch: probe.launch, setup: this.setup, argv: probe.argv, timeoutMs }
      return (await this.link.call('probe', ask, signal)) ?? undefined
    })
  }

  pickPort(taken: ReadonlySet<number>): Promise<number> {
    return this.ports.pick(taken)
  }

  async remove(id: string): Promise<void> {
    await this.link.call('remove', { id })
  }
}
