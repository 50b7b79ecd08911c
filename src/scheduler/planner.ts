import type { Decision } from '../protocol/decision.ts'
import type { Obstacle } from '../protocol/obstacles.ts'
import { settle } from '../protocol/step.ts'
import { lowest } from '../util/hash.ts'
import type { Denial } from './budget.ts'
import { isCandidate } from './chooser.ts'
import { retryAfter } from './copies.ts'
import { Draft } from './draft.ts'
import { describeObstacle, isLasting } from './obstacles.ts'
import { type Plan, type SlotPlan, working } from './plan.ts'
import { type Replacement, Replacements, whyReplace } from './replacements.ts'
import { isAway, type Situation } from './situation.ts'

/** Decides, from the present state alone, what to place, adopt and unload for one workload. */
export function plan(situation: Situation): Plan {
  return new Planner(new Draft(situation)).run()
}

class Planner {
  private readonly replacements: Replacement[] = []

  /** How many more slots `parallel` lets start. A copy that is stopping still counts. */
  private mayStart: number

  constructor(private readonly draft: Draft) {
    const { workload, decisions } = draft.situation
    const { parallel } = workload.template.spec
    this.mayStart =
      parallel === undefined
        ? Number.POSITIVE_INFINITY
        : parallel - decisions.filter((copy) => draft.copies.blocks(copy)).length
  }

  run(): Plan {
    const { situation, plan, unwanted, budget } = this.draft
    const bySlot = new Map(this.wantedSlots().map((slot): [string, Decision[]] => [slot, []]))
    for (const decision of situation.decisions) {
      const copies = bySlot.get(decision.slot)
      if (copies) copies.push(decision)
      else unwanted.set(decision, this.whyNoSlot())
    }
    budget?.count(bySlot, [...unwanted.keys()])
    // A slot that an update has emptied gets the room that it freed. If another took it, the update could not go on.
    const vacated = Object.keys(situation.vacated).filter((slot) => bySlot.has(slot))
    const first = new Map(vacated.map((slot) => [slot, this.planSlot(slot, bySlot.get(slot) ?? [])]))
    // Empty slots come before replacements: the room that those will free is not free yet.
    for (const [slot, copies] of bySlot) {
      const planned = first.has(slot) ? first.get(slot) : this.planSlot(slot, copies)
      if (planned) plan.slots.push(planned)
    }
    new Replacements(this.draft).plan(this.replacements)
    for (const decision of situation.decisions) {
      const reason = unwanted.get(decision)
      const next = settle(decision, reason === undefined)?.state
      const vacates = bySlot.has(decision.slot)
      if (next === 'adopted') plan.adopt.push(decision)
      if (next === 'unloading') plan.unload.push({ decision, reason: reason ?? 'its host is stopping it', vacates })
    }
    return plan
  }

  private wantedSlots(): string[] {
    const { situation, kind, plan } = this.draft
    if (situation.deleted || situation.workload.version.cancelled) return []
    const { wanted, waitsForCapacity = false } = kind.slots(situation)
    plan.waitsForCapacity ||= waitsForCapacity
    return wanted
  }

  private whyNoSlot(): string {
    const { situation, kind } = this.draft
    if (situation.deleted) return 'the workload was deleted'
    return situation.workload.version.cancelled ? 'the job was cancelled' : kind.whyNoSlot(situation)
  }

  private planSlot(slot: string, all: Decision[]): SlotPlan | undefined {
    const { draft } = this
    const { situation, kind, copies, unwanted } = draft
    for (const copy of all) {
      const reason = kind.whyObsolete?.(situation, copy)
      if (reason) unwanted.set(copy, reason)
    }
    const progress = kind.progress(situation, slot, () => draft.nameSlot(slot), all)
    if ('state' in progress) {
      const ended = { slot, ...progress, healthy: false, steady: true, updated: true, excused: false }
      return progress.state === 'cancelled' ? { ...ended, ...this.whyNotStopped(slot, all) } : ended
    }

    const staying = all.filter((copy) => copies.isStaying(copy) && !unwanted.has(copy))
    const fresh = copies.best(staying.filter((copy) => !whyReplace(draft, copy)))
    const stale = copies.best(staying.filter((copy) => whyReplace(draft, copy)))
    const keeper = fresh ?? stale
    if (keeper) {
      // With start-first the old copy serves until the new one is steady.
      const startsFirst = situation.workload.template.spec.update.order === 'start-first'
      return this.keep(slot, all, keeper, startsFirst && fresh && !copies.isSteady(fresh) ? stale : undefined)
    }
    const blocking = lowest(
      all.filter((copy) => copies.blocks(copy)),
      ({ id }) => [id],
    )
    return blocking ? this.describe(slot, blocking) : this.fill(slot, progress.nextTry, all.length > 0)
  }

  /** A slot that is not to run has ended only once it is known to have no copy. */
  private whyNotStopped(slot: string, all: Decision[]): Pick<SlotPlan, 'node' | 'state' | 'remark'> | undefined {
    const { draft } = this
    const copy = all.find((one) => draft.copies.blocks(one))
    if (copy) {
      const { state, remark } = this.describe(slot, copy.report ? { ...copy, state: 'unloading' } : copy)
      return { node: copy.node, state, remark }
    }
    const obstacle = draft.situation.obstacle(slot)
    // Whatever a forgotten node ran, nobody can stop it.
    return obstacle && obstacle.type !== 'forgotten-runner'
      ? this.obstructed(obstacle, draft.nameSlot(slot))
      : undefined
  }

  private obstructed(obstacle: Obstacle, name: string): Pick<SlotPlan, 'state' | 'remark' | 'excused'> {
    const lasting = isLasting(obstacle)
    this.draft.plan.needsCensus ||= obstacle.type === 'census'
    const remark = describeObstacle(this.draft.situation, obstacle, name)
    return { state: lasting ? 'troubled' : 'working', remark, excused: lasting }
  }

  /** Keeps one copy of a slot, and the one that it overlaps with. Any others go. */
  private keep(slot: string, all: Decision[], keeper: Decision, overlapping: Decision | undefined): SlotPlan {
    const { draft } = this
    const { situation, copies, unwanted } = draft
    for (const copy of all) {
      if (copy === keeper || copy === overlapping || unwanted.has(copy)) continue
      // A lost copy may be the only one that runs, until its replacement does.
      if (copies.isLost(copy) && !copies.hasStarted(keeper)) continue
      unwanted.set(copy, whyReplace(draft, copy) ?? 'its slot has another copy')
    }
    const planned = this.describe(slot, keeper)
    if (overlapping) planned.healthy ||= copies.isHealthy(overlapping)
    const extra = all.find((copy) => copy !== keeper && !copies.isLost(copy))
    if (extra) {
      planned.steady = false
      if (planned.state === 'resting') {
        const waits = `${draft.nameSlot(slot)} still has another copy on ${situation.nameOf(extra.node)}, which will be stopped`
        Object.assign(planned, working('Updating', waits))
      }
    }
    const reason = whyReplace(draft, keeper)
    if (reason && keeper.report && !isAway(situation.host(keeper.node))) {
      this.replacements.push({ slot: planned, copy: keeper, reason })
    } else if (reason && planned.state === 'resting') {
      const waits = `${draft.nameSlot(slot)} is to be replaced once ${situation.nameOf(keeper.node)} answers: ${reason}`
      Object.assign(planned, working('Updating', waits), { excused: true })
    }
    if (!reason && !planned.updated && !situation.hold) draft.plan.paused = true
    return planned
  }

  private describe(slot: string, copy: Decision): SlotPlan {
    const { situation, kind, copies } = this.draft
    const updated = !kind.rollsOut || copy.template === situation.workload.template.hash
    return { slot, node: copy.node, updated, ...copies.describe(copy, this.draft.nameSlot(slot)) }
  }

  /** For a slot that no open decision blocks. `replacing`: it has a copy on a lost host. */
  private fill(slot: string, nextTry: number, replacing: boolean): SlotPlan | undefined {
    const { draft } = this
    const { situation, plan, kind, budget } = draft
    const name = draft.nameSlot(slot)
    const empty = { slot, healthy: false, steady: false, updated: true, excused: false }
    const own = kind.slotIsNode ? situation.host(slot) : undefined
    // It gets its copy when it is back, and is not missed meanwhile.
    if (own && (own.settings.cordoned || own.offline !== undefined)) return undefined
    if (situation.workload.version.suspended)
      return { ...empty, state: 'resting', remark: { reason: 'Suspended', message: 'it is suspended' } }
    const { hold } = situation
    if (hold && !hold.fallback)
      return { ...empty, ...working(hold.reason, `${name} does not start yet: ${hold.message}`) }
    const obstacle = situation.obstacle(slot)
    if (obstacle) return { ...empty, ...this.obstructed(obstacle, name) }
    if (situation.retryInMs(slot) > 0) {
      draft.wakeIn(situation.retryInMs(slot))
      return { ...empty, ...working('Retrying', `${name} waits for try ${nextTry}`) }
    }
    // One that finds no room counts too, since it is the next to start.
    if (this.mayStart-- <= 0) {
      const { parallel } = situation.workload.template.spec
      return { ...empty, ...working('ParallelLimit', `${name} waits for its turn, since "parallel" is ${parallel}`) }
    }
    // Before a node is sought, so that work which may not start reserves none.
    const denial = budget?.whyNot(slot, own ? draft.templateFor(own) : (hold?.fallback ?? situation.workload.template))
    if (denial) return { ...empty, ...this.deny(slot, denial, replacing) }
    // Once one slot finds no node, the rest need not look.
    const choice = plan.noNode ?? draft.chooser.choose(own?.id)
    if (!isCandidate(choice)) {
      plan.waitsForCapacity = true
      plan.waitingSlots++
      if (!own) plan.noNode = choice
      // An update that has emptied the slot itself cannot blame some other node for being away.
      const left = situation.vacated[slot]
      const someAway = draft.chooser.candidates.some(({ rejection }) => !own && rejection?.reason === 'Offline')
      const away = replacing || (left === undefined ? someAway : isAway(situation.host(left)))
      const remark = { ...choice, message: `${name}: ${choice.message}` }
      return { ...empty, state: 'troubled', remark, excused: away && choice.reason !== 'NotReady' }
    }
    const { host, template, avoid } = choice
    // A node outside the stages so far gets another spec than the one that was asked about.
    const stagedDenial = budget?.whyNot(slot, template)
    if (stagedDenial) return { ...empty, ...this.deny(slot, stagedDenial, replacing) }
    budget?.take(slot, template)
    draft.chooser.take(choice)
    plan.place.push({ slot, node: host.id, try: nextTry, template, avoid })
    const updated = template === situation.workload.template
    const placing = { ...empty, node: host.id, updated, ...working('Placing', `${name} is starting on ${host.name}`) }
    const retry = retryAfter(situation, host.id)
    return retry
      ? { ...placing, state: 'troubled', remark: { ...retry, message: `${name} has not started: ${retry.message}` } }
      : placing
  }

  private deny(slot: string, denial: Denial, replacing: boolean): Pick<SlotPlan, 'state' | 'remark' | 'excused'> {
    const { plan, budget } = this.draft
    const { reason, message } = denial
    plan.waitsForCapacity ||= reason !== 'QuotaForbids'
    if (reason !== 'QuotaForbids') plan.waitingSlots++
    // A copy on a lost host may come back.
    if (reason !== 'Census' && !replacing) budget?.release(slot)
    const remark = { reason, message: `${this.draft.nameSlot(slot)}: ${message}` }
    // The update of the other slots may be what makes room.
    return { state: reason === 'Census' ? 'working' : 'troubled', remark, excused: reason === 'QuotaExceeded' }
  }
}
