import type { Directory } from '../../mesh/directory.ts'
import type { Roster } from '../../mesh/roster.ts'
import { neverFits, whyTooSmall } from '../../model/fit.ts'
import { hasTag } from '../../model/image.ts'
import { slotCountOf } from '../../model/matrix.ts'
import { formatInZone, parseSchedule } from '../../model/schedule.ts'
import { ambiguityOf, differenceFromCron } from '../../model/schedule-advice.ts'
import { type Labels, matches } from '../../model/selector.ts'
import type { Spec } from '../../model/spec.ts'
import type { Origin, Template } from '../../model/workload.ts'
import { describeUnpinned } from '../../scheduler/images.ts'
import { misspellings, unknownNeeds } from '../../scheduler/misspellings.ts'
import { spreadWarning } from '../../scheduler/spread.ts'

// What the author of a spec is told when it is stored.

const dueTimesShown = 3

export function warningsAbout(
  { roster, directory }: { roster: Roster; directory: Directory },
  origin: Origin,
  template: Template,
): string[] {
  const { spec, selector } = template
  const namesAny = [spec.resources, spec.selector, spec.prefer, spec.spread, spec.update.stages].some(Boolean)
  const hosts = namesAny
    ? roster.hosts.map(({ id }) => ({ labels: directory.labels(id), facts: directory.facts(id) }))
    : []
  const matching = (): Labels[] =>
    roster.hosts
      .filter(({ id }) => origin.nodes?.includes(id) ?? true)
      .map(({ id }) => directory.labels(id))
      .filter((labels) => matches(labels, selector))
  const remarks = [
    ...misspellings(template, hosts),
    spec.resources && sizeWarning(roster, directory, origin, template),
    spec.schedule && differenceFromCron(spec.schedule),
    spec.timezone && ambiguityOf(spec.timezone),
    unpinnedWarning(roster, directory, spec),
  ]
  return [spreadWarning(spec, matching), ...remarks.map((advice) => advice && `${spec.name}: ${advice}`)].flatMap(
    (warning) => warning || [],
  )
}

function sizeWarning(roster: Roster, directory: Directory, origin: Origin, template: Template): string | undefined {
  const { needs, selector } = template
  const hosts = roster.hosts.map(({ id, name }) => ({
    id,
    name,
    labels: directory.labels(id),
    facts: directory.facts(id),
  }))
  const matching = hosts.filter(({ id, labels }) => (origin.nodes?.includes(id) ?? true) && matches(labels, selector))
  const [first] = matching
  if (!first || !matching.every(({ facts }) => whyTooSmall(facts, needs))) return undefined
  // A resource that no node has at all is reported as a misspelling.
  if (unknownNeeds(template, hosts).length > 0) return undefined
  return `${neverFits}, since no matching node is large enough (${first.name}: ${whyTooSmall(first.facts, needs)})`
}

/** Names the nodes that would not hold its tag to one digest, as its owner or as its host. */
function unpinnedWarning(roster: Roster, directory: Directory, spec: Spec): string | undefined {
  if (!hasTag(spec) || (spec.kind !== 'system' && slotCountOf(spec) < 2)) return undefined
  const old = roster.hosts.filter(({ id, role }) => {
    const facts = directory.facts(id)
    return facts && !facts.features?.includes('image-pins') && (role === 'peer' || facts.runtimes.includes('container'))
  })
  return old.length > 0
    ? describeUnpinned(
        spec.image,
        old.map(({ name }) => name),
      )
    : undefined
}

/** As the clocks of the schedule's zone will show them. */
export function nextRunsOf({ schedule, timezone = 'UTC' }: Spec, wallMs: number): string[] | undefined {
  if (schedule === undefined) return undefined
  const nextDue = parseSchedule(schedule, timezone)
  const runs: string[] = []
  for (let due = nextDue(wallMs); due !== undefined && runs.length < dueTimesShown; due = nextDue(due)) {
    runs.push(formatInZone(timezone, due))
  }
  return runs
}
