import { actorName } from '../../audit/describe.ts'
import type { WorkloadView } from '../../model/views.ts'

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
