import type { Claims } from '../../catalog/claims.ts'
import { limits } from '../../model/limits.ts'
import { mustReport } from '../../protocol/admission.ts'
import type { Inventory, News, Question } from '../../wire/methods.ts'
import { type Instance, reportOf, storedOf } from '../instance.ts'
import type { Instances } from '../instances.ts'

export interface ReportsParts {
  claims: Claims
  instances: Instances
}

// What a host says of its decisions.

/** A rough size of one report, with its evidence. */
const reportBytes = 700

/** `known` are the decisions for which the receiver needs no evidence. */
export function newsOf({ claims, instances }: ReportsParts, uid: string, about: Instance[], known: string[]): News {
  const evident = new Set(known)
  const reports = about.map((instance) => ({
    ...reportOf(instance),
    evidence: evident.has(instance.id) ? undefined : instances.placeRequests.get(instance.id)?.evidence,
  }))
  return { uid, claim: claims.get(uid), reports }
}

/** Answers as many of the questions as fit in a page. */
export async function answerQuestions(parts: ReportsParts, questions: Question[]): Promise<News[]> {
  const answers: News[] = []
  let bytes = 0
  for (const question of questions) {
    if (bytes > limits.pageBytes) break
    const news = await answerQuestion(parts, question)
    answers.push(news)
    bytes += news.reports.length * reportBytes + (news.version?.length ?? 0)
  }
  return answers
}

async function answerQuestion(
  parts: ReportsParts,
  { uid, claim, decisions, generation, results }: Question,
): Promise<News> {
  const { claims, instances } = parts
  // The epoch rises before anything is read, so that no earlier owner's `place` can come after the answer.
  claims.learn(uid, claim, true)
  const active = (): string[] =>
    instances
      .of(uid)
      .filter(isListed)
      .map(({ id }) => id)
  // Read again after the wait, in which some may have come or ended.
  const ids = [...active(), ...(results > 0 ? await instances.resultsOf(uid, results) : []), ...active(), ...decisions]
  const found = [...new Set(ids)].flatMap((id) => instances.find(id) ?? []).filter((instance) => instance.uid === uid)
  const [newest] = found
    .filter((instance) => instance.generation > generation)
    .sort((a, b) => b.generation - a.generation)
  return { ...newsOf(parts, uid, found, decisions), version: newest && instances.placeRequests.get(newest.id)?.version }
}

function isListed(instance: Instance): boolean {
  return mustReport(storedOf(instance))
}

export function inventoryOf({ instances }: ReportsParts): Inventory {
  const listed = instances.all().filter(isListed)
  return listed.map(({ uid, generation, id, seq }) => ({ uid, generation, decision: id, seq }))
}
