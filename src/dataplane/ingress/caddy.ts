import { describeExit } from '../../model/exit.ts'
import type { IngressSettings } from '../../model/ingress.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import { brief } from '../../system/programs.ts'
import { backoffMs, pause } from '../../util/clock.ts'
import { type Environment, inBackground } from '../../util/environment.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { adminHost, caddyGraceMs, paths } from './caddy-config.ts'
import type { CaddyFolder } from './caddy-folder.ts'
import { caddyArgv, findCaddy, requireFreePorts } from './caddy-launch.ts'
import { caddyRunId as id, lastMessage } from './caddy-log.ts'
import { localRequest } from './local-request.ts'

export interface CaddyParts {
  env: Environment
  dir: string
  store: Store
  runtime: SupervisedRuntime
}

/** Stored before the supervisor is told, so that a later daemon finds the process, and ends it if it must. */
interface StoredRun {
  attempt: number
  argv: string[]
}

const key = 'run'
const restartBackoffMs = { first: 250, cap: 10_000 }
/** A run this long ends a series of crashes. */
const steadyRunMs = 60_000
/** For Caddy to open its socket and take a configuration. */
const loadMs = 30_000
const loadRetryMs = 50

/** Keeps one Caddy running under the supervisor, where it outlives the daemon. Make one call at a time. */
export class Caddy {
  private readonly table: Table<StoredRun>
  /** `unknown`: an earlier daemon may have left it running. */
  private state: 'unknown' | 'running' | 'ended'
  private watched: StoredRun | undefined
  private loaded: string | undefined
  private lastEnd = 'Caddy has ended'
  private crashes = 0
  private restartAtMs = 0

  constructor(
    private readonly parts: CaddyParts,
    private readonly onEnded: () => void,
  ) {
    this.table = parts.store.table('ingress')
    this.state = this.isStored ? 'unknown' : 'ended'
  }

  /** Whether a process may be there. */
  get isStored(): boolean {
    return this.table.get(key) !== undefined
  }

  /** Resolves once Caddy runs with this configuration, with whether that is new. Rejects with why it does not. */
  async ensure(settings: IngressSettings, folder: CaddyFolder, config: string): Promise<boolean> {
    if (this.state === 'running' && this.loaded === config) return false
    const argv = caddyArgv(findCaddy(settings), folder)
    folder.writeConfig(config)
    const stored = this.table.get(key)
    if (this.state === 'unknown' && stored) {
      if (stored.argv.join('\0') === argv.join('\0')) await this.start(stored)
      else await this.stop()
      // If it ended while no daemon ran, it is started again at once.
      if (await this.load(folder, config)) return true
      this.restartAtMs = 0
    }
    if (this.state !== 'running') await this.restart(settings, argv)
    if (!(await this.load(folder, config))) throw new BerthError('unavailable', this.lastEnd)
    return true
  }

  /** Resolves once it has gone. However often this is called, it gets one SIGTERM. */
  async stop(): Promise<void> {
    const { runtime } = this.parts
    const stored = this.table.get(key)
    this.watched = undefined
    if (stored) {
      await runtime.stop({ id, attempt: stored.attempt })
      await runtime.wait({ id, attempt: stored.attempt })
    }
    this.state = 'ended'
  }

  /** Its certificates stay. */
  async remove(): Promise<void> {
    if (!this.isStored) return
    await this.stop()
    await this.parts.runtime.remove(id)
    await this.parts.store.commitEventually((tx) => this.table.delete(tx, key))
  }

  private async restart(settings: IngressSettings, argv: string[]): Promise<void> {
    const { env, store } = this.parts
    if (env.clock.now() < this.restartAtMs) throw new BerthError('unavailable', this.lastEnd)
    await requireFreePorts(settings)
    const run = { attempt: (this.table.get(key)?.attempt ?? -1) + 1, argv }
    store.commit((tx) => this.table.put(tx, key, run))
    await store.synced()
    await this.start(run)
  }

  private async start(run: StoredRun): Promise<void> {
    const { attempt, argv } = run
    const { env, dir, runtime } = this.parts
    const bare = { env: {}, ports: [], volumes: {}, mounts: [], devicePaths: [], hasFiles: false }
    await runtime.start({ id, attempt, argv, ...bare, stopGraceMs: caddyGraceMs + 2000, hook: true })
    this.state = 'running'
    this.watched = run
    this.loaded = undefined
    const startedAtMs = env.clock.now()
    inBackground(env, 'watching Caddy', async () => {
      const exit = await runtime.wait({ id, attempt })
      const said = exit.code && !exit.signal ? await lastMessage(dir).catch(messageOf) : ''
      // This daemon has stopped it.
      if (this.watched !== run) return
      this.lastEnd = `Caddy ${describeExit(exit)}${said && `: ${said}`}`
      this.crashes = env.clock.now() - startedAtMs < steadyRunMs ? this.crashes + 1 : 1
      const { first, cap } = restartBackoffMs
      this.restartAtMs = env.clock.now() + backoffMs(env.random, this.crashes - 1, first, cap)
      this.state = 'ended'
      this.onEnded()
    })
  }

  /** Resolves with false if Caddy has ended. It leaves a configuration that it has already as it is. */
  private async load(folder: CaddyFolder, config: string): Promise<boolean> {
    const { clock } = this.parts.env
    const headers = { host: adminHost, 'content-type': 'application/json' }
    const options = { socketPath: folder.socket(paths.adminSocket), method: 'POST', path: '/load', headers }
    const deadlineMs = clock.now() + loadMs
    this.loaded = undefined
    while (this.state === 'running') {
      const answer = await localRequest(options, loadMs, config).catch((cause: unknown) => {
        if (clock.now() < deadlineMs) return pause(clock, loadRetryMs)
        throw new BerthError('unavailable', `Caddy does not answer on its socket: ${messageOf(cause)}`, { cause })
      })
      if (!answer) continue
      if (answer.status !== 200) throw new BerthError('invalid', `Caddy refuses its settings: ${brief(answer.text)}`)
      this.loaded = config
      return true
    }
    return false
  }
}
