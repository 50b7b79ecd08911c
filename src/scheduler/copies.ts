import type { Remark } from '../model/conditions.ts'
import { describeExit } from '../model/exit.ts'
import type { NodeId } from '../model/node.ts'
import type { Report } from '../model/report.ts'
import type { Decision } from '../protocol/decision.ts'
import { blocksSlot } from '../protocol/slots.ts'
import { parseDuration } from '../util/duration.ts'
import { lowest } from '../util/hash.ts'
import type { SlotPlan } from './plan.ts'
import type { Situation } from './situation.ts'

/** How long a copy must have been healthy before an update relies on it. One that crashes at once never is. */
export const steadyMs = 1000

/** With no `startWithin`, a copy has three checks and at least this long to become healthy before that is trouble. */
const leastStartMs = 10_000

/** While a node is tried again, its last failure stands. */
export function retryAfter({ lastRefusal, nameOf }: Situation, node: NodeId): Remark | undefined {
  const refusal = lastRefusal(node)
  return (
    refusal && { reason: refusal.reason, message: `${nameOf(node)} is being tried again after: ${refusal.message}` }
  )
}

function describeRestarts({ restarts, exit }: Report): string {
  const count = `${restarts} ${restarts === 1 ? 'restart' : 'restarts'}`
  return exit ? `${count}; it last ${describeExit(exit)}` : count
}

/** What the planner makes of one open decision. */
export class Copies {
  constructor(
    private readonly situation: Situation,
    /** Told when an answer would change with time alone. */
    private readonly wakeIn: (ms: number) => void = () => undefined,
  ) {}

  isLost({ node }: Decision): boolean {
    const host = this.situation.host(node)
    const { origin, template } = this.situation.workload
    // The copy of a job or a `fence` service ends at a shutdown, and that frees its slot.
    if (host?.shuttingDown && origin.kind === 'service' && origin.onLost === 'replace') return true
    const silentMs = host?.silentMs ?? Number.POSITIVE_INFINITY
    const { lostAfterMs } = template
    if (silentMs > 0 && silentMs < lostAfterMs) this.wakeIn(lostAfterMs - silentMs + (host?.pausedForMs ?? 0))
    return silentMs >= lostAfterMs
  }

  blocks(decision: Decision): boolean {
    return blocksSlot(this.situation.workload.origin, () => this.isLost(decision))
  }

  isStaying(decision: Decision): boolean {
    return decision.state !== 'unloading' && decision.report?.state !== 'stopping' && this.blocks(decision)
  }

  hasStarted({ report }: Decision): boolean {
    return report !== undefined && report.state !== 'in-flight'
  }

  isHealthy(decision: Decision): boolean {
    return decision.state !== 'unloading' && (decision.report?.healthy ?? false) && !this.isLost(decision)
  }

  isSteady(decision: Decision): boolean {
    if (!this.isHealthy(decision)) return false
    const leftMs = (decision.healthyAtMs ?? 0) + steadyMs - this.situation.ageMs
    if (leftMs > 0 && !decision.job) this.wakeIn(leftMs)
    return leftMs <= 0
  }

  best(decisions: Decision[]): Decision | undefined {
    return decisions.length < 2
      ? decisions[0]
      : lowest(decisions, (copy) => [Number(!this.isHealthy(copy)), Number(!this.hasStarted(copy)), copy.id])
  }

  describe(decision: Decision, label: string): Omit<SlotPlan, 'slot' | 'updated'> {
    const host = this.situation.host(decision.node)
    const name = host?.name ?? decision.node
    const lost = this.isLost(decision)
    const facts = { healthy: this.isHealthy(decision), steady: this.isSteady(decision), excused: lost }
    const is = (state: SlotPlan['state'], reason: string, message: string): ReturnType<Copies['describe']> => ({
      ...facts,
      state,
      remark: { reason, message: `${label} ${message}` },
    })
    const remedy = `Wait for ${name}, or if it is gone for good: berth node forget ${name}`
    const { report, state } = decision
    if (state === 'unsettled' && (!report || host?.offline !== undefined)) {
      return is(
        'troubled',
        'Unsettled',
        `was sent to ${name}, which has not answered. It may be running there. ${remedy}`,
      )
    }
    if (lost) return is('troubled', 'HostLost', `is on ${name}, which is silent. It may be running there. ${remedy}`)
    if (state === 'unloading' || report?.state === 'stopping')
      return is('working', 'Stopping', `is stopping on ${name}`)
    if (facts.healthy) {
      return {
        ...is('resting', 'Healthy', `is healthy on ${name}`),
        degraded: this.crashLoop(decision, `${label} on ${name}`),
      }
    }
    if (report?.state === 'running' && !this.isStarting(decision)) {
      const restarts = report.restarts > 0 ? ` (${describeRestarts(report)})` : ''
      return is(
        'troubled',
        'Unhealthy',
        `on ${name} is not healthy: ${report.detail ?? 'it has passed no check'}${restarts}`,
      )
    }
    if (report?.exit) {
      const restarts = report.restarts > 0 ? ` (${describeRestarts({ ...report, exit: undefined })})` : ''
      return is('troubled', 'Restarting', `on ${name} ${describeExit(report.exit)}, and is being restarted${restarts}`)
    }
    const retry = this.hasStarted(decision) ? undefined : retryAfter(this.situation, decision.node)
    if (retry) return is('troubled', retry.reason, `has not started: ${retry.message}`)
    return is('working', 'Placing', `is starting on ${name}${report?.detail ? `: ${report.detail}` : ''}`)
  }

  /** Whether its present run has not been healthy yet, and still has time for that. */
  private isStarting({ startedAtMs = 0, healthyAtMs = -1, template: hash }: Decision): boolean {
    const { template, previous } = this.situation.workload
    const { health } = (previous?.hash === hash ? previous : template).spec
    const usualMs = Math.max(leastStartMs, health ? 3 * parseDuration(health.every) : 0)
    const allowedMs = health?.startWithin ? parseDuration(health.startWithin) : usualMs
    return healthyAtMs < startedAtMs && this.isBefore(startedAtMs + allowedMs)
  }

  private crashLoop({ report, crashLoopUntilMs = 0 }: Decision, subject: string): Remark | undefined {
    if (!report || !this.isBefore(crashLoopUntilMs)) return undefined
    return { reason: 'Restarting', message: `${subject} keeps being restarted: ${describeRestarts(report)}` }
  }

  private isBefore(ageMs: number): boolean {
    const leftMs = ageMs - this.situation.ageMs
    if (leftMs > 0) this.wakeIn(leftMs)
    return leftMs > 0
  }
}
