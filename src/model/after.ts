import type { Mark, Workload } from './workload.ts'

// What `after` means for records: which version of a named workload counts, which templates may run, and cycles.

/** An owner's record that a template no longer waits for `after`. */
export interface Release {
  generation: number
  template: string
  /** The workload's previous template then, if that had been released too. */
  previous?: string
}

/** Whether the workload is the one that was marked, or a later one. The records of one `apply` may arrive in any order. */
export function hasReached({ origin, version, template }: Workload, mark: Mark): boolean {
  if (origin.incarnation !== mark.incarnation) return origin.incarnation > mark.incarnation
  return version.generation === mark.generation
    ? template?.hash === mark.template
    : version.generation > mark.generation
}

export function covers(release: Release | undefined, template: string): boolean {
  return release?.template === template || release?.previous === template
}

/** Whether the present template has yet to be released. Going back to one that ran is no roll-out to wait with. */
export function isHeld({ version, template, previous }: Workload, release: Release | undefined): boolean {
  if (!template?.spec.after) return false
  // Only an owner's own rollback has no `previous`.
  if (version.rolledBack !== undefined && (!version.previous || covers(release, template.hash))) return false
  // A template that comes back after another is a new roll-out.
  const otherUntil = previous?.hash === template.hash ? 0 : (version.previous?.generation ?? 0)
  return release?.template !== template.hash || release.generation < Math.min(otherUntil, version.generation)
}

export type Order = { order: string[]; cycle?: undefined } | { cycle: string[] }

/** The names, and all that they wait for, each after those that it names. A cycle starts and ends with the same name. */
export function startOrder(names: Iterable<string>, afterOf: (name: string) => string[] | undefined): Order {
  const done = new Set<string>()
  /** The path from the first name, with what each has left to visit. A chain may be too long for recursion. */
  const path: { name: string; rest: string[] }[] = []
  const onPath = new Set<string>()
  const enter = (name: string): void => {
    path.push({ name, rest: (afterOf(name) ?? []).toReversed() })
    onPath.add(name)
  }
  for (const first of names) {
    if (!done.has(first)) enter(first)
    for (let last = path.at(-1); last; last = path.at(-1)) {
      const next = last.rest.pop()
      if (next === undefined) {
        path.pop()
        onPath.delete(last.name)
        done.add(last.name)
      } else if (onPath.has(next)) {
        const walked = path.map(({ name }) => name)
        return { cycle: [...walked.slice(walked.indexOf(next)), next] }
      } else if (!done.has(next)) enter(next)
    }
  }
  return { order: [...done] }
}

const namesShown = 8

export function describeCycle(cycle: string[]): string {
  const shown = cycle.length > namesShown ? [...cycle.slice(0, namesShown - 2), '...', cycle.at(-1)] : cycle
  return `"after" makes a cycle: ${shown.join(' after ')}. Remove one of them`
}
