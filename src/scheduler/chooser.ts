import type { Remark } from '../model/conditions.ts'
import { deviceMismatch, fitsWithout } from '../model/device-fit.ts'
import { amountOf, neverFits, prohibition, whyNoRoom, whyTooSmall, withInstance } from '../model/fit.ts'
import type { Load, NodeId } from '../model/node.ts'
import { quotaAgainst } from '../model/quota-rules.ts'
import { formatRequirement, labelOf, meets } from '../model/selector.ts'
import { runtimeOf, spreadOf } from '../model/template.ts'
import type { ReadableWorkload, Template } from '../model/workload.ts'
import { authorOf } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { unknownNeeds } from './misspellings.ts'
import { type HostState, isAway, type Situation } from './situation.ts'
import { withinStages } from './stages.ts'

/** The filter's steps, in order. Any other reason is a host's own refusal, and comes last. */
const steps = ['NoMatch', 'AdapterMissing', 'Cordoned', 'Offline', 'SpreadLimit', 'NotAvailable', 'NotReady']

export const notListed = 'it is not in "nodes"'

/** It names no job, since that may be of another scope. */
export const keptForOthers: Remark = { reason: 'NotAvailable', message: 'its room is kept for a job that comes first' }

function stepOf({ reason }: Remark): number {
  return steps.includes(reason) ? steps.indexOf(reason) : steps.length
}

interface Group {
  value?: string
  copies: number
  members: Candidate[]
}

export interface Candidate {
  host: HostState
  template: Template
  load: Load
  rejection?: Remark
  /** The devices that it should grant last, since jobs that come first wait for them. */
  avoid?: string[]
  /** The copies on nodes with the same value of the `spread` label. */
  group: Group
  copies: number
  /** 0, or more for a node that has missed a heartbeat or lies outside the stages so far. */
  tier: number
  preferred: number
  fetched: boolean
  /** The share of its scarcer of cpu and memory that is free. */
  free: number
  tie: number
}

/** The ranking, in order: each gives a negative number if `a` is better. */
export const criteria: [name: string, compare: (a: Candidate, b: Candidate) => number][] = [
  ['it has missed a heartbeat, or is outside the stages so far', (a, b) => a.tier - b.tier],
  ['it meets less of "prefer"', (a, b) => b.preferred - a.preferred],
  ['its "spread" group has more copies', (a, b) => a.group.copies - b.group.copies],
  ['it has more copies', (a, b) => a.copies - b.copies],
  ['it has yet to fetch the files or image', (a, b) => Number(b.fetched) - Number(a.fetched)],
  ['it has less free capacity', (a, b) => b.free - a.free],
  ['it runs more instances', (a, b) => a.load.instances - b.load.instances],
  ['it is as good, and lost the tie-break', (a, b) => a.tie - b.tie],
]

export function compareCandidates(a: Candidate, b: Candidate): number {
  for (const [, compare] of criteria) {
    const order = compare(a, b)
    if (order !== 0) return order
  }
  return 0
}

/** Gives the spec that a node is to run: the previous one while `after` holds, or it lies outside the stages so far. */
export function templatePicker(situation: Situation): (host: HostState | undefined) => Template {
  const { workload, hold } = situation
  const { template, previous, version } = workload
  if (hold) return () => hold.fallback ?? template
  const stages = template.spec.update.stages ?? []
  if (!previous || version.promoted >= stages.length) return () => template
  const isWithin = withinStages(situation)
  return (host) => (host && isWithin(host) ? template : previous)
}

/** Why the workload does not belong on the node, whatever its state. */
export function mismatch({ origin }: ReadableWorkload, template: Template, host: HostState): string | undefined {
  if (origin.nodes && !origin.nodes.includes(host.id)) return notListed
  const unmet = template.selector.find((requirement) => !meets(host.labels, requirement))
  return unmet && `its labels do not meet ${formatRequirement(unmet)}`
}

export const notInQuota = 'it is not allowed by the quota'

/** Unlike a mismatch, this moves no copy that runs. */
export function outsideQuota({ quota }: Situation, host: HostState): string | undefined {
  const against = quota && quotaAgainst(quota.allowances, host)
  return against && `${notInQuota} "${against.prefix}"`
}

/** Filters and ranks the hosts for one workload, and keeps count of what one plan puts on them. */
export class Chooser {
  readonly candidates: Candidate[]
  private readonly byNode = new Map<NodeId, Candidate>()
  private unknown?: string[]
  private readonly someHaveDevices = new LazyMap(({ needs }: Template) =>
    this.situation.hosts().some(({ facts }) => facts && !deviceMismatch(facts, needs)),
  )

  /** `staying` are the workload's copies that are neither leaving nor lost. */
  constructor(
    private readonly situation: Situation,
    staying: Decision[],
  ) {
    const { workload, fetched } = situation
    const spread = spreadOf(workload.template.spec)?.by
    const pick = templatePicker(situation)
    const groups = new Map<string | undefined, Group>()
    const salt = Number.parseInt(workload.uid.slice(0, 8), 16)
    this.candidates = situation.hosts().map((host) => {
      const value = spread === undefined ? undefined : labelOf(host.labels, spread)
      // Nodes without the label are used only when no other will do.
      const group = groups.get(value) ?? {
        value,
        copies: spread !== undefined && value === undefined ? 1e9 : 0,
        members: [],
      }
      groups.set(value, group)
      const template = pick(host)
      const candidate: Candidate = {
        host,
        template,
        group,
        load: host.load,
        copies: 0,
        free: 0,
        fetched: fetched.has(host.id),
        tier: 2 * Number(host.quiet) + Number(template !== workload.template),
        preferred: template.prefer.filter((requirement) => meets(host.labels, requirement)).length,
        tie: (Number.parseInt(host.id.slice(0, 8), 16) ^ salt) >>> 0,
      }
      this.byNode.set(host.id, candidate)
      group.members.push(candidate)
      return this.judge(candidate)
    })
    for (const { node } of staying) this.count(this.byNode.get(node), 1)
    if (spreadOf(workload.template.spec)?.max === undefined) return
    // A copy that is stopping still runs, and a hard rule counts it.
    const counted = new Set(staying)
    for (const copy of situation.decisions) {
      if (!counted.has(copy) && !isAway(situation.host(copy.node))) this.count(this.byNode.get(copy.node), 1)
    }
  }

  /** The best candidate, of all or of just `only`; or why there is none. */
  choose(only?: NodeId, newSpecOnly = false): Candidate | Remark {
    const own = only === undefined ? undefined : this.byNode.get(only)
    const all = only === undefined ? this.candidates : own ? [own] : []
    const candidates = newSpecOnly ? all.filter(({ template }) => template === this.situation.workload.template) : all
    let best: Candidate | undefined
    for (const candidate of candidates) {
      if (!candidate.rejection && (!best || compareCandidates(candidate, best) < 0)) best = candidate
    }
    if (!best) return pinnedToForgotten(this.situation) ?? this.whyNone(candidates, only !== undefined)
    const missing = this.situation.missingSecret(best.template)
    return missing ? { reason: 'SecretMissing', message: missing } : best
  }

  take(candidate: Candidate): void {
    candidate.load = withInstance(candidate.load, candidate.template.needs, 1)
    this.count(candidate, 1)
    this.judge(candidate)
  }

  /** Plans as if the copy had stopped (-1), or takes that back (1). */
  adjust(decision: Decision, sign: 1 | -1, freesRoom: boolean): void {
    const candidate = this.byNode.get(decision.node)
    if (!candidate) return
    if (freesRoom) candidate.load = withInstance(candidate.load, decision.needs, sign, decision.report?.devices)
    this.count(candidate, sign)
    this.judge(candidate)
  }

  /** The reason is the step of the filter that left none. */
  private whyNone(candidates: Candidate[], isPinned: boolean): Remark {
    this.unknown ??= unknownNeeds(this.situation.workload.template, this.situation.hosts())
    const hint = this.unknown[0] && `: ${this.unknown[0]}`
    const furthest = furthestOf(candidates)
    const reason = furthest[0]?.rejection?.reason ?? 'NoMatch'
    const small = reason === 'NotAvailable' ? furthest.filter(isTooSmall) : []
    // What keeps it from the nodes that are large enough comes first, even if that is an earlier step.
    const large = small.length > 0 ? furthestOf(candidates.filter((one) => isMatch(one) && !isTooSmall(one))) : furthest
    const why = describeRejections([...large, ...small])
    if (large.length > 0 || small.length === 0) return { reason, message: `no node will do (${why})${hint ?? ''}` }
    const never = `${neverFits}, since ${isPinned ? 'its node is too small' : 'no matching node is large enough'}`
    return { reason, message: `${never} (${why})${hint ?? '. Ask for less, or add capacity'}` }
  }

  private count(candidate: Candidate | undefined, sign: 1 | -1): void {
    if (!candidate) return
    candidate.copies += sign
    const { group } = candidate
    const wasFull = this.spreadLimit(group) !== undefined
    group.copies += sign
    if (wasFull !== (this.spreadLimit(group) !== undefined)) for (const member of group.members) this.judge(member)
  }

  private spreadLimit({ value, copies }: Group): string | undefined {
    const { by, max } = spreadOf(this.situation.workload.template.spec) ?? {}
    if (max === undefined || copies < max) return undefined
    return value === undefined
      ? `it lacks the label "${by}" of "spread"`
      : `${by}=${value} has as many copies as "spread.max" allows`
  }

  private judge(candidate: Candidate): Candidate {
    const { host, load } = candidate
    const share = (kind: string): number =>
      1 - amountOf(load.used, kind) / (amountOf(host.facts?.capacity ?? {}, kind) || 1)
    candidate.free = Math.min(share('cpu'), share('memory'))
    candidate.rejection = this.filter(candidate) ?? this.giveWay(candidate)
    return candidate
  }

  private giveWay(candidate: Candidate): Remark | undefined {
    const left = this.situation.leftover?.(candidate.host, candidate.load, candidate.template)
    candidate.avoid = left?.fits && left.avoid.length > 0 ? left.avoid : undefined
    return left?.fits === false ? keptForOthers : undefined
  }

  /** A plain count that no node at all has is `NotAvailable`, as too much memory is. */
  private lacksDevices({ facts }: HostState, template: Template): string | undefined {
    const { needs } = template
    const lack = facts && deviceMismatch(facts, needs)
    return lack && (needs.selectors || this.someHaveDevices.of(template)) ? lack : undefined
  }

  private filter({ host, template, load, group }: Candidate): Remark | undefined {
    const { workload, nameOf } = this.situation
    const { facts, settings } = host
    const runtime = runtimeOf(template.spec)
    const no = (reason: string, message: string | undefined | false): Remark | undefined =>
      message ? { reason, message } : undefined
    const forbids = (id: NodeId): string | undefined =>
      facts && prohibition(facts, template.spec, { id, name: nameOf(id) })
    return (
      no('NoMatch', mismatch(workload, template, host)) ??
      no('NoMatch', outsideQuota(this.situation, host)) ??
      no('NoMatch', forbids(authorOf(workload, template).id)) ??
      // An earlier release takes the signer for the author.
      no('NoMatch', !facts?.features?.includes('authors') && forbids(workload.signer)) ??
      no('NoMatch', this.lacksDevices(host, template)) ??
      no('AdapterMissing', facts && !facts.runtimes.includes(runtime) && `it has no ${runtime} runtime`) ??
      no('Cordoned', settings.cordoned && (settings.draining ? 'it is drained' : 'it is cordoned')) ??
      no('Offline', host.offline ?? (host.silentMs >= workload.template.lostAfterMs && 'it is silent')) ??
      no('SpreadLimit', this.spreadLimit(group)) ??
      no('NotAvailable', whyTooSmall(facts, template.needs)) ??
      whyNoRoom(facts, load, template.needs) ??
      this.situation.avoided(host, (devices) => fitsWithout(facts, load, template.needs, devices))
    )
  }
}

function pinnedToForgotten({ workload: { name, origin }, isOut, nameOf }: Situation): Remark | undefined {
  if (!origin.nodes?.every(isOut)) return undefined
  const pinned = `it is pinned to ${origin.nodes.slice(0, 3).map(nameOf).join(', ')}, which was forgotten`
  const remedy = `"nodes" cannot be changed, so delete it and apply it with another: berth delete ${name} --wait`
  return { reason: 'NoMatch', message: `${pinned}. ${remedy}` }
}

export function isTooSmall({ host, template }: Candidate): boolean {
  return whyTooSmall(host.facts, template.needs) !== undefined
}

function isMatch({ rejection }: Candidate): boolean {
  return rejection?.reason !== 'NoMatch' && rejection?.reason !== 'AdapterMissing'
}

/** Those that were rejected at the latest step of the filter. */
function furthestOf(candidates: Candidate[]): Candidate[] {
  const last = candidates.reduce((step, { rejection }) => Math.max(step, rejection ? stepOf(rejection) : 0), 0)
  return candidates.filter(({ rejection }) => rejection && stepOf(rejection) === last)
}

function describeRejections(rejected: Candidate[]): string {
  const shown = rejected.slice(0, 3).map(({ host, rejection }) => `${host.name}: ${rejection?.message}`)
  const more = rejected.length > shown.length ? `; and ${rejected.length - shown.length} more` : ''
  return shown.length > 0 ? `${shown.join('; ')}${more}` : 'there is no node that could run it'
}

export function isCandidate(choice: Candidate | Remark): choice is Candidate {
  return 'host' in choice
}
