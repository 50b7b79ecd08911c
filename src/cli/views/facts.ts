import { actorName } from '../../audit/describe.ts'
import type { WorkloadView } from '../../model/views.ts'
import { print } from '../terminal.ts'

/** The lines on who wrote a workload's spec and who changed it last, by their labels. */
export function authorFacts({
  author,
  changedBy,
}: Pick<WorkloadView, 'author' | 'changedBy'>): Record<string, string | undefined> {
  return {
    Author: author && `${actorName(author)}${author.scope ? ` (scope ${author.scope})` : ''}`,
    'Changed by': changedBy && `${actorName(changedBy)} (${changedBy.change})`,
  }
}

/** One line for each label that has a value. */
export function printFacts(facts: [label: string, value: unknown][]): void {
  for (const [label, value] of facts) if (value !== undefined) print(`${`${label}:`.padEnd(13)}${value}`)
}
