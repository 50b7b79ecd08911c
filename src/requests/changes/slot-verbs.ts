import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { requireFeature } from '../../model/features.ts'
import { limits } from '../../model/limits.ts'
import { findSlot, slotCountOf, slotsOfSpec } from '../../model/matrix.ts'
import { mayUse } from '../../model/node.ts'
import { nextVersion } from '../../model/revisions.ts'
import {
  changeOf,
  encodeRuns,
  labelsPicked,
  noSlotChanges,
  type SlotChange,
  type SlotChanges,
} from '../../model/slot-changes.ts'
import { noSuchSlot } from '../../model/slot-text.ts'
import type { Spec } from '../../model/spec.ts'
import { sweepFields } from '../../model/sweep-rules.ts'
import { type ReadableWorkload, slotLabel } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import type { ReportedState } from '../../wire/queries.ts'
import type { Inspector } from '../queries/inspector.ts'
import { type Draft, unchanged, updated } from './version-builder.ts'

// The generations that `restart --failed`, `restart --slot` and `cancel --slot` make.

export type SlotsChange = { do: 'restart'; failed?: boolean; slots?: string[] } | { do: 'cancel'; slots?: string[] }

export interface SlotVerbComponents {
  roster: Roster
  directory: Directory
  inspector: Inspector
}

type States = Map<string, ReportedState>

/** A generation reaches the owner a moment after it is stored. Each of these questions waits for a change. */
const questions = 3

export function isForSomeSlots(change: { do: string; failed?: boolean; slots?: string[] }): change is SlotsChange {
  return change.failed === true || change.slots !== undefined
}

export async function draftSlotsChange(
  components: SlotVerbComponents,
  workload: ReadableWorkload,
  change: SlotsChange,
  user: string | undefined,
): Promise<Draft> {
  const { name, origin } = workload
  if (origin.kind !== 'job' || origin.scheduled) {
    const what = origin.scheduled ? 'has a schedule' : 'is not a job'
    throw new BerthError('invalid', `${name} ${what}, so its slots cannot be picked. Leave out --slot and --failed`)
  }
  if ('failed' in change && change.failed && change.slots)
    throw new BerthError('invalid', '--failed and --slot both pick slots. Leave one out')
  const named = change.slots && [...new Set(change.slots.map((text) => requireSlot(workload, text)))]
  if (!isSweep(workload.template.spec)) requireSlotReaders(components, name, `to ${change.do} some slots of ${name}`)
  const states = await statesOf(components.inspector, workload)
  if (change.do === 'cancel') return cancel(workload, named ?? [], states, user)
  if (states) return restart(components.roster, workload, named, states, user)
  const why = `its owner has not reported on generation ${workload.version.generation}`
  throw new BerthError('unavailable', `nothing of ${name} was restarted, since ${why}. Try again, or see: berth nodes`)
}

/** For any new generation. */
export function checkSlots(components: SlotVerbComponents, draft: Draft, spec: Spec): void {
  const { name, action, version } = draft
  if (!version.slots || action === 'unchanged' || !['apply', 'rollback', 'restart'].includes(version.change)) return
  const { dropped, restarts, runs } = version.slots
  if (spec.matrix && dropped + slotCountOf(spec) > limits.combinationsPerJob) {
    const why = `with the ${dropped} that were taken out of "matrix", it would have over ${limits.combinationsPerJob} combinations`
    throw new BerthError(
      'conflict',
      `${name}: ${why}. Use another name, or delete it first: berth delete ${name} --wait`,
    )
  }
  // One that an earlier release cannot read is safe from it.
  if ((restarts > 0 || runs.length > 0) && !isSweep(spec))
    requireSlotReaders(components, name, `${name}, whose slots were restarted or cancelled one by one,`)
}

function isSweep(spec: Spec): boolean {
  return sweepFields.some((key) => spec[key] !== undefined)
}

/** An earlier release would ignore `slots` as an owner, and drop it from any generation that it makes. */
function requireSlotReaders({ roster, directory }: SlotVerbComponents, name: string, what: string): void {
  const writers = roster.members.filter((one) => one.role === 'peer' || (one.role === 'client' && mayUse(one, name)))
  requireFeature('sweeps', writers, (node) => directory.facts(node), what)
}

function labelsOf(workload: ReadableWorkload, slots: readonly string[]): string[] {
  return slots.map((slot) => String(slotLabel(workload, slot, String)))
}

function requireSlot(workload: ReadableWorkload, text: string): string {
  const { name, template } = workload
  const slot = findSlot(template.spec, text)
  if (slot !== undefined) return slot
  throw noSuchSlot(name, text, labelsOf(workload, slotsOfSpec(template.spec)))
}

/** A client has no results, and another peer's may be behind what the user has been shown. */
async function statesOf(inspector: Inspector, workload: ReadableWorkload): Promise<States | undefined> {
  let after: number | undefined
  for (let asked = 0; asked < questions; asked++) {
    const { found } = await inspector.one(workload, { slots: true, after })
    if (found?.slots?.version === workload.hash) {
      const { states } = found.slots
      return new Map(slotsOfSpec(workload.template.spec).map((slot, at) => [slot, states[at] ?? 'open']))
    }
    after = found?.status?.resourceVersion
    if (after === undefined) break
  }
  return undefined
}

function changed(
  workload: ReadableWorkload,
  picked: string[],
  changeFor: (slot: string, old: SlotChange, isPicked: boolean) => SlotChange,
): SlotChanges {
  const lookup = new Set(picked)
  return {
    ...(workload.version.slots ?? noSlotChanges),
    runs: encodeRuns(workload.template.spec, (slot) => changeFor(slot, changeOf(workload, slot), lookup.has(slot))),
    picked: { count: picked.length, labels: labelsOf(workload, picked.slice(0, labelsPicked)) },
  }
}

/** It needs no owner: a slot that turns out to have finished keeps its result. */
function cancel(workload: ReadableWorkload, named: string[], states: States | undefined, user?: string): Draft {
  const hasFinished = (slot: string): boolean => ['succeeded', 'failed'].includes(states?.get(slot) ?? '')
  const warnings = named
    .filter(hasFinished)
    .map((slot) => `slot ${labelsOf(workload, [slot])} has ${states?.get(slot)} already, and keeps its result`)
  const picked = named.filter((slot) => !hasFinished(slot) && changeOf(workload, slot).mark !== 'cancelled')
  if (picked.length === 0) return { ...unchanged(workload), warnings }
  const slots = changed(workload, picked, (_, old, isPicked) => (isPicked ? { ...old, mark: 'cancelled' } : old))
  return { ...updated(workload, nextVersion(workload, 'cancel', user, { slots })), warnings }
}

/** The picked slots begin a round of their own. The template stays as it is, so the others' results are still its. */
function restart(
  roster: Roster,
  workload: ReadableWorkload,
  named: string[] | undefined,
  states: States,
  user?: string,
): Draft {
  const { name, version } = workload
  const inState = (...wanted: ReportedState[]): string[] =>
    [...states].flatMap(([slot, state]) => (wanted.includes(state) ? slot : []))
  const picked = named ?? inState('failed', 'skipped', 'blocked')
  const left = named ? [] : labelsOf(workload, inState('cancelled'))
  const warnings = [
    picked.length === 0 && `${name} has no slot that has failed`,
    left.length > 0 && `cancelled slots stay so: ${listSome(left, 3)}. To run one: berth restart ${name} --slot SLOT`,
    version.suspended && `${name} stays suspended, and nothing starts. To go on: berth resume ${name}`,
  ].flatMap((warning) => warning || [])
  if (picked.length === 0) return { ...unchanged(workload), warnings }

  const restarts = (version.slots?.restarts ?? 0) + 1
  const round = version.restarts + restarts
  const slots = changed(workload, picked, (slot, old, isPicked) => {
    if (isPicked) return { round, mark: named ? 'named' : 'none' }
    // What ended the job early may be gone with this change.
    return states.get(slot) === 'skipped' ? { ...old, mark: 'skipped' } : old
  })
  const known = new Set([...version.forgets, ...slots.forgets.map(([node]) => node)])
  const forgets = slots.forgets.concat(roster.out.flatMap((node) => (known.has(node) ? [] : [[node, round]])))
  const said = slots.picked && { ...slots.picked, failed: !named }
  const fields = { cancelled: false, slots: { ...slots, restarts, forgets, picked: said } }
  return { ...updated(workload, nextVersion(workload, 'restart', user, fields)), warnings }
}
