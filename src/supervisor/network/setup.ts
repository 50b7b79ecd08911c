import type { Launch } from '../../host/runtime.ts'
import { tryTo } from '../../system/files.ts'
import { messageOf } from '../../util/errors.ts'
import { runEngine } from '../container/engine.ts'
import { traitsOf } from '../container/engine-traits.ts'
import type { ContainerLocator } from '../locator.ts'
import type { Setup } from '../protocol.ts'
import { ensureNetwork, networkName, type OwnNetwork, removeUnusedNetworks } from './app-network.ts'
import { createHolder, holderSuffix } from './connect-holder.ts'
import { ConnectListeners } from './connect-listeners.ts'
import { listenInside } from './connect-namespace.ts'
import { hostFlags, type Route, routesOf } from './connect-routes.ts'
import { networkFlag, planNetworks, takeFlags } from './plan.ts'

export interface NetworkedRun {
  dir: string
  launch: Launch
  setup: Setup
  mark: string
  container: ContainerLocator
  /** Stores `container`, and throws if it cannot. */
  record(): void
}

/** Puts one run's container on its networks, and opens the addresses of its `connect` before its program starts. */
export class NetworkSetup {
  /** Docker 20.10 takes one network at `create`, so the others are joined between that and the start. */
  private further: string[] = []
  private readonly routes: Route[]
  private readonly listeners: ConnectListeners

  constructor(private readonly run: NetworkedRun) {
    this.routes = routesOf(run.launch.connect ?? [], run.launch.ports)
    this.listeners = new ConnectListeners(run.launch.id)
  }

  /** Makes what the container needs, and resolves with the arguments of `create`, changed to suit. */
  async beforeCreate(args: string[]): Promise<string[]> {
    const imageAt = args.indexOf(this.run.launch.image ?? '')
    return [...(await this.withRoutes(await this.withNetworks(args.slice(0, imageAt)))), ...args.slice(imageAt)]
  }

  async beforeStart(): Promise<void> {
    const { container, mark } = this.run
    const { engine, holder, scratch } = container
    for (const network of this.further) {
      const aliases = this.namesOn(network).map((name) => `--alias=${name}`)
      await runEngine(engine, ['network', 'connect', ...aliases, network, holder ?? mark]).catch((error: unknown) => {
        throw new Error(`it could not join the network ${network}: ${messageOf(error)}`)
      })
    }
    if (this.routes.length === 0) return
    // podman's `init` makes the network, and holds the program until `start`. Its monitor writes where it began.
    await runEngine(engine, holder ? ['start', holder] : ['init', mark], { cwd: scratch })
    await listenInside(engine, holder ?? mark, this.routes, this.listeners)
  }

  /** Call it once the container is removed. What it leaves, the daemon removes later. */
  async release(): Promise<void> {
    const { dir, container, record } = this.run
    const { engine, network } = container
    this.listeners.close()
    if (network === undefined) return
    container.network = undefined
    tryTo(record)
    await removeUnusedNetworks(dir, engine, network).catch(() => {})
  }

  private async withNetworks(flags: string[]): Promise<string[]> {
    const { dir, launch, setup, container, record } = this.run
    const plan = planNetworks(launch, setup.runFlags)
    const { rest } = takeFlags(flags, networkFlag)
    if (plan.mode) return [...takeFlags(rest, /^--publish$/).rest, `--network=${plan.mode}`]
    const own = plan.isDefault ? await this.inPlaceOfDefault() : plan.own
    if (own) {
      container.network = networkName(dir, own)
      record()
      await ensureNetwork(dir, container.engine, own)
    }
    const [first, ...further] = [...new Set([container.network ?? [], plan.external].flat())]
    if (first === undefined) return flags
    this.further = further
    return [...rest, `--network=${first}`, ...this.namesOn(first).map((name) => `--network-alias=${name}`)]
  }

  private async withRoutes(given: string[]): Promise<string[]> {
    if (this.routes.length === 0) return given
    const { dir, launch, setup, mark, container, record } = this.run
    const { engine } = container
    const flags = [...hostFlags(this.routes), ...given]
    if ((await traitsOf(engine)).isPodman) return flags
    container.holder = `${mark}${holderSuffix}`
    record()
    return createHolder({ dir, launch, engine, holder: container.holder, runFlags: setup.runFlags }, flags)
  }

  /** From the default network of an older podman, every app could be reached. A rootless container is not on it. */
  private async inPlaceOfDefault(): Promise<OwnNetwork | undefined> {
    const { isolatesFully, rootless, canIsolate } = await traitsOf(this.run.container.engine)
    return isolatesFully || rootless || !canIsolate ? undefined : {}
  }

  /** Docker's default network takes no names. */
  private namesOn(network: string): string[] {
    return network === 'bridge' ? [] : (this.run.launch.networking?.names ?? [])
  }
}
