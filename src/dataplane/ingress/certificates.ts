import { once } from 'node:events'
import { checkServerIdentity, connect } from 'node:tls'
import type { IngressReport, IngressSettings } from '../../model/ingress.ts'
import { timing } from '../../model/limits.ts'
import { errnoOf } from '../../system/files.ts'
import type { Clock } from '../../util/clock.ts'
import { messageOf } from '../../util/errors.ts'
import { certificateErrors } from './caddy-log.ts'
import { localAddress } from './local-request.ts'

type Finding = Pick<IngressReport['routes'][number], 'state' | 'problem'>

interface Watched {
  finding: Finding
  dueAtMs: number
  /** Since when it has been without a certificate, on the wall clock as Caddy's log is. */
  lackingSinceMs: number
}

const checkEveryMs = { served: 30_000, pending: 0, failed: 2000 }
const checksAtOnce = 32
/** How long a first certificate may take before that counts as a failure. */
const firstCertificateMs = 120_000
/** Caddy may have failed just before its configuration was seen to be loaded. */
const slackMs = 1000

/** Finds out whether each name is served as a browser would, by a handshake with this node's Caddy. */
export class Certificates {
  private readonly watched = new Map<string, Watched>()

  constructor(
    private readonly clock: Clock,
    private readonly dir: string,
    private readonly settings: IngressSettings,
  ) {}

  of(host: string): Finding {
    return this.watched.get(host)?.finding ?? { state: 'pending' }
  }

  /** For when Caddy has restarted or reloaded. */
  checkAllSoon(): void {
    for (const one of this.watched.values()) one.dueAtMs = 0
  }

  /** Checks those that are due, and forgets any other name. */
  async check(hosts: string[]): Promise<void> {
    const { clock, watched } = this
    const wanted = new Set(hosts)
    for (const host of watched.keys()) if (!wanted.has(host)) watched.delete(host)
    for (const host of hosts.filter((host) => !watched.has(host))) {
      watched.set(host, { finding: { state: 'pending' }, dueAtMs: 0, lackingSinceMs: clock.wall() })
    }
    const due = [...watched]
      .filter(([, { dueAtMs }]) => dueAtMs <= clock.now())
      .sort(([, a], [, b]) => a.dueAtMs - b.dueAtMs)
      .slice(0, checksAtOnce)
    let errors: Promise<Map<string, string>> | undefined
    const errorOf = async (host: string): Promise<string | undefined> => {
      errors ??= certificateErrors(this.dir, (name) => (watched.get(name)?.lackingSinceMs ?? 0) - slackMs)
      return (await errors).get(host)
    }
    await Promise.all(
      due.map(async ([host, one]) => {
        const found = await this.handshake(host)
        if (found.state === 'served') one.lackingSinceMs = clock.wall()
        one.finding = found.state === 'pending' ? this.whyLacking(one, await errorOf(host)) : found
        one.dueAtMs = clock.now() + checkEveryMs[one.finding.state]
      }),
    )
  }

  private whyLacking({ finding, lackingSinceMs }: Watched, error: string | undefined): Finding {
    const remedy = 'Its DNS must lead to an ingress node, with port 80 open. Caddy keeps trying'
    if (error) return { state: 'failed', problem: `it has no certificate: ${error}. ${remedy}` }
    if (finding.state === 'failed' && finding.problem?.endsWith(remedy)) return finding
    if (this.clock.wall() - lackingSinceMs < firstCertificateMs) return { state: 'pending' }
    return { state: 'failed', problem: `it has no certificate. ${remedy}` }
  }

  private async handshake(host: string): Promise<Finding> {
    const { settings } = this
    // Whom a browser trusts is not known here, so only the name and the dates are judged.
    const options = { host: localAddress(settings), port: settings.httpsPort, rejectUnauthorized: false }
    const socket = connect({ ...options, servername: host }).on('error', () => {})
    try {
      await once(socket, 'secureConnect', { signal: AbortSignal.timeout(timing.callMs) })
      const certificate = socket.getPeerCertificate()
      if (checkServerIdentity(host, certificate)) return { state: 'pending' }
      if (Date.parse(certificate.valid_to) > this.clock.wall()) return { state: 'served' }
      return { state: 'failed', problem: `its certificate expired on ${certificate.valid_to}, and was not renewed` }
    } catch (error) {
      // That is how Caddy says that it has no certificate.
      if (errnoOf(error)?.includes('ALERT') || /alert/i.test(messageOf(error))) return { state: 'pending' }
      return { state: 'failed', problem: `Caddy does not answer on port ${settings.httpsPort}: ${messageOf(error)}` }
    } finally {
      socket.destroy()
    }
  }
}
