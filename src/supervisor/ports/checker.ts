import { isIPv6, type Socket } from 'node:net'
import type { PortBinding, PortProbe, RunKey } from '../../host/runtime.ts'
import { type Endpoint, formatEndpoint } from '../../system/network.ts'
import type { RunLocator } from '../locator.ts'
import { connectionsTaken, publishedAt, sharesHostNetwork } from '../network/container-network.ts'
import { isAlive } from '../processes.ts'
import { RunStore } from '../run-store.ts'
import { isLoopback, type Listener, readListeners, takersOf, takesLoopback } from './listeners.ts'
import { connectToFirst, holdsBeforeClose, probeHttp, staysOpen, within } from './probes.ts'
import { SocketHolders } from './socket-holders.ts'

/** A list of listeners this old may confirm what is known, so that many instances cost one reading between them. */
const recentMs = 1000

/** Where a run's listeners are. `pid` is absent for a container that this machine's /proc does not show. */
type Place = { network: 'host'; tree?: RunLocator } | { network: 'own'; pid?: number }

/** A process chooses its own address, and `localhost` may mean either family. */
function hostsOf({ bind }: PortBinding): string[] {
  return takesLoopback(bind) ? ['127.0.0.1', '::1'] : [bind]
}

const heldMessage = ({ port }: PortBinding): string => `port ${port} is held by another program`

/**
 * Reaches a run's ports, and makes sure that it is the run that answers. It works from the supervisor's records and
 * /proc, so it needs nothing of a supervisor that an earlier release started.
 */
export class PortChecker {
  private readonly records: RunStore
  private readonly holders = new SocketHolders()
  private recent: { atMs: number; listeners: Listener[] } | undefined
  private reading: Promise<unknown> = Promise.resolve()
  private nextReading: Promise<Listener[]> | undefined

  constructor(dir: string) {
    this.records = new RunStore(dir)
  }

  /** Where to connect, best first. With no listener of the run's own, that is any address which the port may have. */
  async locate(run: RunKey, binding: PortBinding): Promise<Endpoint[]> {
    const place = this.placeOf(run)
    if (place.network === 'own') return publishedAt(binding, place.pid)
    const { hosts } = await this.survey(place.tree, binding)
    return (hosts.length > 0 ? hosts : hostsOf(binding)).map((host) => ({ host, port: binding.port }))
  }

  findHeld(run: RunKey, bindings: PortBinding[], timeoutMs: number): Promise<string | undefined> {
    return within(timeoutMs, async () => {
      const place = this.placeOf(run)
      // The engine would not have started it with a port that it could not have.
      if (place.network === 'own') return undefined
      const surveys = await Promise.all(bindings.map((binding) => this.survey(place.tree, binding)))
      const held = bindings.find((_, at) => surveys[at]?.isHeld)
      return held && heldMessage(held)
    })
  }

  async probe(probe: PortProbe, timeoutMs: number): Promise<string | undefined> {
    let hint = ''
    const problem = await within(timeoutMs, async (signal) => {
      const place = this.placeOf(probe.run)
      if (place.network === 'host') return this.probeProcess(probe, place.tree, signal)
      const { pid } = place
      const unreachable = async (): Promise<string | undefined> =>
        pid === undefined ? undefined : whyUnreachable(pid, probe.binding)
      // Listing listeners takes the kernel milliseconds, and an answer to a request shows that there is one.
      const early = probe.kind === 'tcp' ? await unreachable() : undefined
      if (early) return early
      if (isIPv6(probe.binding.bind)) hint = '. See "IPv6" in docs/containers.md for what an engine can publish'
      return probeContainer(probe, pid, signal).catch(async (error: unknown) => {
        return (await unreachable()) ?? Promise.reject(error)
      })
    })
    return problem && (/^no answer|does not reach/.test(problem) ? problem + hint : problem)
  }

  private async probeProcess(
    probe: PortProbe,
    tree: RunLocator | undefined,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { port } = probe.binding
    const { hosts, isHeld, own } = await this.survey(tree, probe.binding)
    if (isHeld) return heldMessage(probe.binding)
    if (hosts.length === 0) {
      if (!own[0]) return `it does not listen on port ${port}`
      return `it listens only on ${formatEndpoint(own[0])}. Give that address as the port's "bind"`
    }
    const socket = await connectToFirst(
      hosts.map((host) => ({ host, port })),
      signal,
    )
    return probe.kind === 'http' ? probeHttp(socket, probe.path) : undefined
  }

  private placeOf(run: RunKey): Place {
    const locator = this.records.locator(run)
    if (!locator?.container) return { network: 'host', tree: locator }
    const { init } = locator.container
    if (!init) return { network: 'own' }
    if (!isAlive(init)) return { network: 'host' }
    if (!sharesHostNetwork(init.pid)) return { network: 'own', pid: init.pid }
    return { network: 'host', tree: { mark: locator.mark, leader: init, groups: [] } }
  }

  /** `hosts` are the addresses at which only the run's own sockets can take a connection. */
  private async survey(
    tree: RunLocator | undefined,
    binding: PortBinding,
  ): Promise<{ hosts: string[]; isHeld: boolean; own: Listener[] }> {
    const onPort = ({ port }: Listener): boolean => port === binding.port
    const { recent } = this
    let all = recent && performance.now() - recent.atMs < recentMs ? recent.listeners.filter(onPort) : []
    let own = all
    if (all.length === 0 || !all.every((listener) => tree && this.holders.stillHolds(tree, listener))) {
      all = (await this.readListeners()).filter(onPort)
      own = tree ? await this.holders.heldBy(tree, all) : []
    }
    const taken = hostsOf(binding).filter((host) => takersOf(all, host).length > 0)
    const hosts = taken.filter((host) => takersOf(all, host).every((listener) => own.includes(listener)))
    return { hosts, own, isHeld: hosts.length === 0 && taken.length > 0 }
  }

  /** The listeners as they are after the call. Those who ask during one reading share the next. */
  private readListeners(): Promise<Listener[]> {
    this.nextReading ??= this.reading.then(async () => {
      this.nextReading = undefined
      const atMs = performance.now()
      const reading = readListeners('self')
      this.reading = reading.catch(() => {})
      this.recent = { atMs, listeners: await reading }
      return this.recent.listeners
    })
    return this.nextReading
  }
}

async function whyUnreachable(pid: number, { to }: PortBinding): Promise<string | undefined> {
  const listeners = (await readListeners(pid)).filter(({ port }) => port === to)
  if (!listeners[0]) return `nothing listens on port ${to} in its container`
  if (listeners.some(({ host }) => !isLoopback(host))) return undefined
  return `it listens only on ${formatEndpoint(listeners[0])} in its container. Have it listen on 0.0.0.0 or ::`
}

/** An engine's forwarder accepts a connection whether or not it can pass it on, so the container's count must rise. */
async function probeContainer(
  probe: PortProbe,
  pid: number | undefined,
  signal: AbortSignal,
): Promise<string | undefined> {
  const before = pid === undefined ? 0 : connectionsTaken(pid)
  const hasArrived = (): boolean => pid === undefined || connectionsTaken(pid) > before
  const socket: Socket = await connectToFirst(publishedAt(probe.binding, pid), signal)
  const lost = `a connection to port ${probe.binding.port} does not reach its container`
  if (probe.kind === 'http') return (await probeHttp(socket, probe.path)) ?? (hasArrived() ? undefined : lost)
  return (await (pid === undefined ? staysOpen(socket) : holdsBeforeClose(socket, hasArrived))) ? undefined : lost
}
