import type { Host } from '../../host/host.ts'
import { describeUnlabelled, isIngressNode } from '../../mesh/ingress-nodes.ts'
import { remarkLength } from '../../model/fields.ts'
import type { IngressReport, IngressSettings } from '../../model/ingress.ts'
import { timing } from '../../model/limits.ts'
import { brief } from '../../system/programs.ts'
import { every } from '../../util/environment.ts'
import { messageOf } from '../../util/errors.ts'
import { Task } from '../../util/task.ts'
import { Caddy, type CaddyParts } from './caddy.ts'
import { caddyConfig } from './caddy-config.ts'
import { CaddyFolder, findCaddyUser } from './caddy-folder.ts'
import { Certificates } from './certificates.ts'
import { Challenges, type ChallengesParts } from './challenges.ts'
import { RouteClient, type RouteClientParts } from './route-client.ts'
import { RouteTunnels, type RouteTunnelsParts } from './route-tunnels.ts'

export type IngressParts = CaddyParts & ChallengesParts & RouteClientParts & RouteTunnelsParts & { host: Host }

/** On a node whose file has no `ingress`: ends the Caddy that an earlier daemon may have left. */
export function removeIngress(parts: CaddyParts): void {
  const caddy = new Caddy(parts, () => {})
  if (caddy.isStored) void new Task(parts.env, 'stopping Caddy', () => caddy.remove()).wake()
}

/** Serves the mesh's host names from this node: it keeps Caddy, its configuration and the tunnels behind it in step. */
export class Ingress {
  /** As of the last reconcile. */
  report: IngressReport = { routes: [] }
  private readonly caddy: Caddy
  private readonly client: RouteClient
  private readonly tunnels: RouteTunnels
  private readonly challenges: Challenges
  private readonly certificates: Certificates
  private readonly task: Task
  private folder: CaddyFolder | undefined
  /** The last report that said why this node is to serve nothing. */
  private offReport: IngressReport | undefined
  private phase: 'open' | 'draining' | 'closed' = 'open'

  constructor(
    private readonly parts: IngressParts,
    private readonly settings: IngressSettings,
  ) {
    const { env, dir, host } = parts
    this.task = new Task(env, 'serving host names', () => this.reconcile())
    const wake = (): void => void this.task.wake()
    this.caddy = new Caddy(parts, wake)
    this.client = new RouteClient(parts, wake)
    this.tunnels = new RouteTunnels(parts)
    this.challenges = new Challenges(parts, settings)
    this.certificates = new Certificates(env.clock, dir, settings)
    // Caddy stops while the tunnels still lead somewhere, so that its open requests can finish.
    host.shutdown.include(() => this.task.wake())
    every(env, timing.heartbeatMs, 'reporting routes', () => {
      this.sync()
      wake()
    })
    wake()
  }

  /** A flaw in Caddy would then give an attacker the whole machine. */
  get runsAsRoot(): boolean {
    return this.folder !== undefined && this.folder.user === undefined && process.getuid?.() === 0
  }

  /** For a daemon that is about to stop. Caddy goes on, and holds new requests until the next daemon is there. */
  drain(ms: number): Promise<void> {
    this.phase = 'draining'
    return this.tunnels.drain(ms)
  }

  close(): void {
    this.phase = 'closed'
    this.tunnels.close()
    this.challenges.close()
    this.folder?.close()
    this.folder = undefined
  }

  private get isOpen(): boolean {
    return this.phase === 'open'
  }

  private sync(): void {
    // A worker that has just got its label must not tell the peers that it lacks it, while its Caddy starts.
    if (this.report === this.offReport && !this.whyOff()) this.report = { routes: [] }
    if (this.isOpen && isIngressNode(this.parts, this.parts.id)) this.client.sync(this.report)
  }

  private async reconcile(): Promise<void> {
    if (!this.isOpen) return
    const before = this.report
    const off = this.whyOff()
    if (off) {
      this.offReport = { problem: off, routes: [] }
      this.report = this.offReport
    }
    const failure = (error: unknown): IngressReport => ({ problem: brief(messageOf(error), remarkLength), routes: [] })
    if (off) await this.turnOff()
    else this.report = await this.serve().catch(failure)
    // A listener that was opened meanwhile would keep the daemon from ending.
    if (this.phase === 'closed') this.close()
    if (!this.isOpen || JSON.stringify(before) === JSON.stringify(this.report)) return
    this.logChanges(before)
    this.sync()
  }

  private whyOff(): string | undefined {
    const { id, roster, host } = this.parts
    if (!roster.self) return 'it is out of the mesh'
    if (host.shutdown.signal.aborted) return 'it is shutting down'
    return roster.self.role === 'peer' || isIngressNode(this.parts, id)
      ? undefined
      : describeUnlabelled(roster.self.name)
  }

  private async turnOff(): Promise<void> {
    // At a shutdown the stored hosts and Caddy's output are kept for the next boot.
    if (this.parts.host.shutdown.signal.aborted) return this.caddy.stop()
    await this.caddy.remove()
    this.tunnels.keepOnly([])
    this.challenges.close()
  }

  private async serve(): Promise<IngressReport> {
    const { settings, certificates } = this
    const { dir, runtime } = this.parts
    const { routes } = this.client
    this.folder ??= await CaddyFolder.open(dir, findCaddyUser(settings, runtime.workloadUser()))
    const { folder } = this
    const sites = await this.tunnels.sitesFor(routes, folder)
    await this.challenges.listen(folder)
    if (await this.caddy.ensure(settings, folder, caddyConfig(settings, sites))) certificates.checkAllSoon()
    this.tunnels.keepOnly(routes)
    await certificates.check(routes.map(({ host }) => host))
    return { routes: routes.map((route) => ({ ...route, ...certificates.of(route.host) })) }
  }

  private logChanges(before: IngressReport): void {
    const { diagnostics } = this.parts.env
    const { problem, routes } = this.report
    if (problem && problem !== before.problem) diagnostics.warn({}, `this node serves no host names: ${problem}`)
    const earlier = new Map(before.routes.map(({ host, state }) => [host, state]))
    for (const { host, workload, state, problem } of routes.filter(({ host, state }) => earlier.get(host) !== state)) {
      if (state === 'served') diagnostics.info({ workload }, `serving https://${host}`)
      if (state === 'failed') diagnostics.warn({ workload }, `${host} is not served: ${problem}`)
    }
  }
}
