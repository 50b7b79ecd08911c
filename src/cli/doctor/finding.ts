export type Check = 'daemon' | 'reachability' | 'clocks' | 'disk' | 'cgroups' | 'runtimes' | 'versions'

/** `warn`: it works, with a loss. `fail`: it does not work. Neither can be said without a remedy. */
export type Verdict = { status: 'ok'; message: string } | { status: 'warn' | 'fail'; message: string; remedy: string }

export type Finding = { check: Check } & Verdict

export const ok = (message: string): Verdict => ({ status: 'ok', message })
export const warning = (message: string, remedy: string): Verdict => ({ status: 'warn', message, remedy })
export const failure = (message: string, remedy: string): Verdict => ({ status: 'fail', message, remedy })

/** The problems, or if there are none, what was found to be well. */
export function orWell(problems: (Verdict | false | undefined)[], well: string): Verdict[] {
  const found = problems.filter((problem) => !!problem)
  return found.length > 0 ? found : [ok(well)]
}

const namedAtMost = 5

/** Keeps a finding about a large mesh to a line. */
export function some(items: string[]): string {
  const more = items.length > namedAtMost ? ` and ${items.length - namedAtMost} more` : ''
  return items.slice(0, namedAtMost).join(', ') + more
}
