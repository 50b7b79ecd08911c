import { listSome } from '../../util/list-some.ts'

export type Check =
  | 'daemon'
  | 'reachability'
  | 'clocks'
  | 'disk'
  | 'pruning'
  | 'cgroups'
  | 'runtimes'
  | 'supervisors'
  | 'ingress'
  | 'versions'

/** `warn`: it works, with a loss. `fail`: it does not work. Both must name a remedy. */
export type CheckResult =
  { status: 'ok'; message: string } | { status: 'warn' | 'fail'; message: string; remedy: string }

export type Finding = { check: Check } & CheckResult

export const ok = (message: string): CheckResult => ({ status: 'ok', message })
export const warning = (message: string, remedy: string): CheckResult => ({ status: 'warn', message, remedy })
export const failure = (message: string, remedy: string): CheckResult => ({ status: 'fail', message, remedy })

/** From an error's message, whose remedy follows its first sentence. `otherwise` is for one that has none. */
export function failureFrom(message: string, otherwise: string): CheckResult {
  const [why = '', ...remedy] = message.split('. ')
  return failure(why, remedy.join('. ') || otherwise)
}

export function problemsOrOk(problems: (CheckResult | false | undefined)[], okMessage: string): CheckResult[] {
  const found = problems.filter((problem) => !!problem)
  return found.length > 0 ? found : [ok(okMessage)]
}

const maxListed = 5

/** Keeps a finding about a large mesh to a line. */
export function shortList(items: string[]): string {
  return listSome(items, maxListed)
}
