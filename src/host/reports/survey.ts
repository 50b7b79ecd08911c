import type { Takeovers } from '../../catalog/takeovers.ts'
import { limits } from '../../model/limits.ts'
import type { NodeId } from '../../model/node.ts'
import { mustName } from '../../protocol/admission.ts'
import { refuseStaleEpoch } from '../../protocol/epoch.ts'
import type { Store } from '../../store/store.ts'
import type { Question } from '../../wire/methods.ts'
import { type SurveyQuestion, unpackUids } from '../../wire/survey.ts'
import { storedOf } from '../instance.ts'
import type { Instances } from '../instances.ts'

export interface SurveyParts {
  store: Store
  takeovers: Takeovers
  instances: Instances
}

/** The places in the survey of the workloads that the asker must ask about one by one. */
export async function answerSurvey(parts: SurveyParts, from: NodeId, survey: SurveyQuestion): Promise<number[]> {
  const { store, takeovers, instances } = parts
  // The epochs rise before anything is read, so that no earlier owner's `place` can come after the answer.
  const { epoch, uids } =
    'takeover' in survey ? takeovers.learn(survey.takeover, from) : { epoch: undefined, uids: unpackUids(survey.uids) }
  const named: number[] = []
  for (const [at, uid] of uids.entries()) {
    // Before the results, so that one which ends during the wait is not missed by both.
    const decisions = instances.of(uid).map(storedOf)
    const hasResult = survey.results && (await instances.resultsOf(uid, 1)).length > 0
    const hasLaterEpoch = epoch !== undefined && refuseStaleEpoch(store.epoch(uid), epoch)
    if (mustName({ decisions, hasResult, hasLaterEpoch })) named.push(at)
  }
  return named
}

/** For an asker that has yet to hear of the epochs at which this host refuses it. */
export function takeoversFor(
  { store, takeovers }: SurveyParts,
  from: NodeId,
  questions: Question[],
): Uint8Array[] | undefined {
  const hashes = questions.flatMap(({ uid }) => (store.epoch(uid).key === from ? [] : (takeovers.hashFor(uid) ?? [])))
  if (hashes.length === 0) return undefined
  return [...new Set(hashes)].slice(0, limits.takeoversPerAnswer).flatMap((hash) => takeovers.get(hash) ?? [])
}
