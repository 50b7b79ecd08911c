import type { Caller } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Links } from '../mesh/links.ts'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { countFromRequest, type Deadline, hasMajority, majority, nextToken } from '../protocol/lease.ts'
import { type Cancel, pause } from '../util/clock.ts'
import { type Environment, inBackground, taskFailures } from '../util/environment.ts'
import { type LeaseAnswer, type LeaseRequest, lease } from '../wire/methods.ts'
import type { Assignment } from './assignment.ts'
import type { Instance } from './instance.ts'
import type { Instances } from './instances.ts'
import type { Runtime } from './runtime.ts'

export interface LeasesParts {
  env: Environment
  links: Links
  dialer: Dialer
  caller: Caller
  instances: Instances
  runtime: Runtime
}

/** How long the third arbiter is waited for, when the first two do not agree. */
const stragglerMs = 250

interface Lease {
  arbiters: NodeId[]
  ms: number
  request: Omit<LeaseRequest, 'step' | 'token'>
  /** Known only while the lease has been held without a gap since this daemon took it. */
  token?: number
  /** On `Clock.uptime`, when the last round that won a majority was asked for. Unknown after a restart. */
  askedAtMs?: number
}

/** Drives the host's side of `protocol/lease.ts`: takes and renews the leases of its `onLost: fence` instances. */
export class Leases {
  private readonly held = new Map<string, Lease>()
  /** One timer for each length of lease, so that its renewals share their messages. */
  private readonly timers = new Map<number, Cancel>()

  constructor(private readonly parts: LeasesParts) {
    parts.links.up.on((node) => {
      const waiting = [...this.held.values()].filter(({ arbiters }) => arbiters.includes(node))
      for (const ms of new Set(waiting.map((held) => held.ms))) this.renew(ms)
    })
  }

  get size(): number {
    return this.held.size
  }

  /** Goes on renewing for an attempt that an earlier daemon started. */
  resume(instance: Instance, assignment: Assignment): void {
    const unheld = leaseOf(instance, assignment)
    if (!unheld || this.held.has(instance.id)) return
    this.held.set(instance.id, unheld)
    this.schedule(unheld.ms, 0)
  }

  /** Resolves once the instance may start, or with nothing on `signal`. */
  async hold(
    instance: Instance,
    assignment: Assignment,
    signal: AbortSignal,
  ): Promise<{ token: number; deadline: Deadline } | undefined> {
    const { clock } = this.parts.env
    const unheld = leaseOf(instance, assignment)
    while (unheld && !signal.aborted) {
      const { token, askedAtMs } = this.held.get(instance.id) ?? unheld
      if (token !== undefined && askedAtMs !== undefined && clock.uptime() < askedAtMs + unheld.ms / 2) {
        return { token, deadline: countFromRequest(askedAtMs, unheld.ms) }
      }
      this.held.delete(instance.id)
      await pause(clock, await this.contend(instance.id, unheld), signal)
    }
    return undefined
  }

  /** Only for a decision that has ended for good, and whose end is on disk. */
  release(instance: Instance, assignment: Assignment): void {
    const unheld = leaseOf(instance, assignment)
    this.held.delete(instance.id)
    if (unheld) inBackground(this.parts.env, 'releasing a lease', () => this.poll(unheld, 'release', 0))
  }

  /** One try for the lease. Resolves with how long to wait before going on. */
  private async contend(id: string, unheld: Lease): Promise<number> {
    const { clock, random } = this.parts.env
    // Looking first takes nothing, so it cannot split the votes of arbiters whose last grants end moments apart.
    const looks = await this.poll(unheld, 'look', 0)
    if (!isGranted(looks)) {
      const freeInMs = looks.map(({ waitMs }) => waitMs).sort((a, b) => a - b)[majority - 1] ?? unheld.ms
      return Math.min(freeInMs, unheld.ms / 4, 1000) + 50 * random.fraction()
    }
    const token = nextToken(looks)
    const askedAtMs = clock.uptime()
    const grants = await this.poll(unheld, 'take', token)
    // Longer than a lease, so that what it did get has lapsed and a rival can win.
    if (!isGranted(grants)) return unheld.ms * (1.1 + random.fraction())
    this.held.set(id, { ...unheld, token, askedAtMs })
    if (!this.timers.has(unheld.ms)) this.schedule(unheld.ms, askedAtMs + unheld.ms / 4 - clock.uptime())
    return 0
  }

  /** Asks all three, and resolves with the answers so far once a majority has granted or no more are worth waiting for. */
  private poll({ arbiters, request }: Lease, step: LeaseRequest['step'], token: number): Promise<LeaseAnswer[]> {
    return new Promise((resolve) => {
      const grants: LeaseAnswer[] = []
      const finish = (): void => resolve([...grants])
      const asked = arbiters.map(async (arbiter) => {
        grants.push(...(await this.ask(arbiter, [{ ...request, step, token }])).slice(0, 1))
        if (isGranted(grants)) finish()
        else if (grants.length === majority && step === 'look') this.parts.env.clock.after(stragglerMs, finish)
      })
      void Promise.all(asked).then(finish)
    })
  }

  private async ask(arbiter: NodeId, slots: LeaseRequest[]): Promise<LeaseAnswer[]> {
    const { env, dialer, caller } = this.parts
    dialer.dialEagerly(arbiter)
    try {
      const { body } = await caller.call(arbiter, lease, { slots })
      taskFailures(env).clear('asking an arbiter', arbiter)
      return body.slots
    } catch (error) {
      taskFailures(env).failed('asking an arbiter', error, arbiter)
      return []
    }
  }

  private schedule(ms: number, waitMs: number): void {
    this.timers.get(ms)?.()
    this.timers.set(
      ms,
      this.parts.env.clock.after(Math.max(0, waitMs), () => this.renew(ms)),
    )
  }

  private renew(ms: number): void {
    const askedAtMs = this.parts.env.clock.uptime()
    const lapsed = (held: Lease): boolean => held.askedAtMs !== undefined && askedAtMs >= held.askedAtMs + ms
    const due = [...this.held.values()].filter((held) => held.ms === ms && !lapsed(held))
    this.timers.get(ms)?.()
    this.timers.delete(ms)
    if (due.length === 0) return
    this.schedule(ms, ms / 4)
    const votes = new Map<Lease, number>()
    for (const arbiter of new Set(due.flatMap(({ arbiters }) => arbiters))) {
      const theirs = due.filter(({ arbiters }) => arbiters.includes(arbiter))
      for (let from = 0; from < theirs.length; from += limits.page) {
        const page = theirs.slice(from, from + limits.page)
        inBackground(this.parts.env, 'renewing leases', async () => {
          const grants = await this.ask(
            arbiter,
            page.map(({ request, token }) => ({ ...request, step: 'keep', token: token ?? 0 })),
          )
          for (const held of page.filter((_, at) => grants[at]?.granted)) {
            const count = (votes.get(held) ?? 0) + 1
            votes.set(held, count)
            if (hasMajority(count)) this.extend(held, askedAtMs)
          }
        })
      }
    }
  }

  private extend(held: Lease, askedAtMs: number): void {
    const { env, runtime, instances } = this.parts
    const id = held.request.decision
    const lastMs = held.askedAtMs ?? Number.NEGATIVE_INFINITY
    if (this.held.get(id) !== held || askedAtMs <= lastMs) return
    // After a gap another may have held the slot, so the next start needs a new token.
    if (env.clock.uptime() >= lastMs + held.ms) held.token = undefined
    held.askedAtMs = askedAtMs
    runtime.renew({ id, attempt: instances.get(id).attempt }, countFromRequest(askedAtMs, held.ms))
  }
}

function isGranted(answers: LeaseAnswer[]): boolean {
  return hasMajority(answers.filter(({ granted }) => granted).length)
}

function leaseOf({ id, slot }: Instance, { workload, evidence }: Assignment): Lease | undefined {
  const terms = workload.origin.lease
  return terms && { ...terms, request: { origin: workload.version.origin, slot, decision: id, evidence } }
}
