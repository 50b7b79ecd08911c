import { rmSync } from 'node:fs'
import type { Route } from '../../model/ingress.ts'
import type { NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Table } from '../../store/table.ts'
import { within } from '../../util/clock.ts'
import { inBackground } from '../../util/environment.ts'
import { sha256 } from '../../util/hash.ts'
import { EndpointResolver, type ResolverParts } from '../ports/endpoint-resolver.ts'
import { Tunnel, type TunnelParts } from '../ports/tunnel.ts'
import { caddyGraceMs, type Site } from './caddy-config.ts'
import type { CaddyFolder } from './caddy-folder.ts'

export interface RouteTunnelsParts extends TunnelParts, ResolverParts {
  store: Store
}

/** Kept so that the hosts are known after a restart with no peer there. */
interface StoredTunnel {
  hosts?: NodeId[]
}

const keyOf = ({ workload, port }: Route): string => `${workload}:${port}`
const socketOf = (key: string): string => `route-${sha256(key).slice(0, 32)}.sock`

/**
 * A Unix socket for each port that has a route. Caddy sends its requests there. A loopback port would not do: any
 * process could take it while the daemon is away.
 */
export class RouteTunnels {
  private readonly table: Table<StoredTunnel>
  private readonly open = new Map<string, Tunnel>()

  constructor(private readonly parts: RouteTunnelsParts) {
    this.table = parts.store.table('ingress-tunnel')
  }

  /** Opens those that are missing. */
  async sitesFor(routes: Route[], folder: CaddyFolder): Promise<Site[]> {
    const sites = new Map<string, Site>()
    for (const route of routes) {
      const key = keyOf(route)
      if (!this.open.has(key)) await this.listen(route, folder)
      const site = sites.get(key) ?? { hosts: [], socket: socketOf(key) }
      sites.set(key, site)
      site.hosts.push(route.host)
    }
    return [...sites.values()]
  }

  /** For when Caddy has no other routes than these. */
  keepOnly(routes: Route[]): void {
    const { env, store } = this.parts
    const wanted = new Set(routes.map(keyOf))
    for (const [key, tunnel] of [...this.open].filter(([key]) => !wanted.has(key))) {
      this.open.delete(key)
      inBackground(env, 'closing a route', () => this.finish(tunnel, caddyGraceMs))
      inBackground(env, 'forgetting a route', () => store.commitEventually((tx) => this.table.delete(tx, key)))
    }
  }

  /** Takes no more requests, which Caddy then holds, and gives the open ones `ms`. */
  async drain(ms: number): Promise<void> {
    await Promise.all([...this.open.values()].map((tunnel) => this.finish(tunnel, ms)))
  }

  close(): void {
    for (const tunnel of this.open.values()) tunnel.close()
  }

  private async finish(tunnel: Tunnel, ms: number): Promise<void> {
    await within(this.parts.env.clock, ms, tunnel.drain())
    tunnel.close()
  }

  private async listen(route: Route, folder: CaddyFolder): Promise<void> {
    const { parts } = this
    const key = keyOf(route)
    const stored = this.table.get(key)
    const request = { workload: route.workload, port: route.port, ingress: true }
    const resolver = new EndpointResolver(parts, request, stored?.hosts, (hosts) => this.save(key, { hosts }))
    const warn = (message: string): void => parts.env.diagnostics.warn({ workload: route.workload }, message)
    const tunnel = new Tunnel(parts, request, resolver, warn)
    const name = socketOf(key)
    try {
      rmSync(folder.socket(name), { force: true })
      await tunnel.listenAt(folder.socket(name))
      folder.share(name)
    } catch (error) {
      tunnel.close()
      throw error
    }
    this.open.set(key, tunnel)
  }

  private save(key: string, stored: StoredTunnel): void {
    const { env, store } = this.parts
    inBackground(env, 'storing a route', () =>
      store.commitEventually((tx) => {
        if (this.open.has(key)) this.table.put(tx, key, stored)
      }),
    )
  }
}
