import { once } from 'node:events'
import { closeSync, mkdirSync, openSync, rmSync } from 'node:fs'
import { createServer, type Server, type Socket } from 'node:net'
import { type ConnectAddress, networkingOf } from '../../host/networking.ts'
import type { Launch, RunKey } from '../../host/runtime.ts'
import type { Spec } from '../../model/spec.ts'
import { connectionsOf } from '../../model/template.ts'
import type { EngineFinder } from '../container/engine-finder.ts'
import { traitsOf } from '../container/engine-traits.ts'
import { supervisorDir } from '../layout.ts'
import { RunStore } from '../run-store.ts'
import { requireIsolation } from './app-network.ts'
import { requireEntry } from './connect-namespace.ts'
import { connectSocketName, nextBytes } from './connect-wire.ts'
import { planNetworks } from './plan.ts'

const maxLineBytes = 512

/** Takes over a link, whose supervisor waits for the answer. With `false` the supervisor asks again. */
export type LinkHandler = (id: string, key: string, link: Socket) => boolean

/** The daemon's side of the listeners that supervisors keep for `connect`. */
export class ConnectClient {
  /** What the next start of each instance is to listen on. */
  readonly addresses = new Map<string, ConnectAddress[]>()
  private readonly records: RunStore
  private serving: Promise<Server> | undefined

  constructor(
    private readonly dir: string,
    private readonly finder: EngineFinder,
    private readonly runFlags: string[],
  ) {
    this.records = new RunStore(dir)
  }

  withAddresses(launch: Launch): Launch {
    const connect = this.addresses.get(launch.id)
    return connect ? { ...launch, connect } : launch
  }

  /** Who listens for a process, if its run has begun and not ended. For one that release 0.1 started, the daemon must. */
  listenerOf(run: RunKey): 'supervisor' | 'daemon' | undefined {
    const locator = this.records.locator(run)
    return locator && (locator.listens ? 'supervisor' : 'daemon')
  }

  /** Rejects, with the cause and the remedy, if a container cannot have here the network that its spec asks for. */
  async requireNetworking(spec: Spec): Promise<void> {
    if (spec.image === undefined) return
    const connect = connectionsOf(spec).length > 0 ? [] : undefined
    const { own } = planNetworks({ networking: networkingOf(spec), connect }, this.runFlags)
    if (!own && !connect) return
    const engine = await this.finder.find()
    const traits = await traitsOf(engine)
    if (own) requireIsolation(traits)
    if (connect) requireEntry(engine, traits)
  }

  /** Listens for links, unless it does already. */
  async serve(handle: LinkHandler): Promise<void> {
    this.serving ??= this.listen(handle).catch((error: unknown) => {
      this.serving = undefined
      throw error
    })
    await this.serving
  }

  close(): void {
    this.serving?.then((server) => server.close()).catch(() => {})
  }

  private async listen(handle: LinkHandler): Promise<Server> {
    mkdirSync(supervisorDir(this.dir), { recursive: true, mode: 0o700 })
    // A socket's path is limited to 107 bytes, which the state folder's alone may exceed.
    const folder = openSync(supervisorDir(this.dir), 'r')
    const path = `/proc/self/fd/${folder}/${connectSocketName}`
    const server = createServer((link) => void greet(link, handle))
    try {
      rmSync(path, { force: true })
      await once(server.listen(path), 'listening')
    } catch (error) {
      closeSync(folder)
      throw error
    }
    // After an error, such as too many open files, it goes on listening.
    return server.on('error', () => {}).once('close', () => closeSync(folder))
  }
}

async function greet(link: Socket, handle: LinkHandler): Promise<void> {
  link.on('error', () => {})
  // The line is one small write, which a Unix socket does not split.
  const line = (await nextBytes(link, maxLineBytes))?.toString() ?? ''
  const [, id, key] = /^([^/]+)\/(.+)\n$/.exec(line) ?? []
  if (!id || !key || !handle(id, key, link)) link.destroy()
}
