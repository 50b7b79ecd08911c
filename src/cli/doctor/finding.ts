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

export function problemsOrOk(problems: (CheckResult | false | undefined)[], okMessage: string): CheckResult[] {
  const found = problems.filter((problem) => !!problem)
  return found.length > 0 ? found : [ok(okMessage)]
}

const maxListed = 5

/** Keeps a finding about a large mesh to a line. */
export function shortList(items: string[]): string {
  const more = items.length > maxListed ? ` and ${items.length - maxListed} more` : ''
  return items.slice(0, maxListed).join(', ') + more
}
