import type { Delegation } from '../../model/principal.ts'
import type { SharingReport } from '../../model/sharing.ts'
import type { BerthError } from '../../util/errors.ts'
import { type CheckResult, failure, failureFrom, ok, shortList, warning } from './finding.ts'

function describeRights({ scope, readOnly }: Pick<Delegation, 'scope' | 'readOnly'>): string {
  return `${scope === undefined ? 'no scope' : `scope ${scope}`}${readOnly ? ', read-only' : ''}`
}

/** Whom the daemon takes the caller for, unless that is the node itself. */
export function checkPrincipal(principal: Delegation | undefined): CheckResult[] {
  if (!principal) return []
  return [
    ok(
      `it knows you as ${principal.kind === 'user' ? 'the user ' : ''}${principal.name} (${describeRights(principal)})`,
    ),
  ]
}

/** Why no peer serves the token.  */
export function checkTokenFailure({ message }: BerthError): CheckResult {
  return failureFrom(`BERTH_TOKEN: ${message}`, 'Ask an operator for a new token')
}

export function checkSharing(report: SharingReport | undefined): CheckResult[] {
  if (!report) return []
  const { group, users, problems } = report
  const found = problems.map(({ message, remedy }) => (users.length > 0 ? warning : failure)(message, remedy))
  const listed = shortList(users.map((user) => `${user.name} (${describeRights(user)})`))
  if (users.length > 0) return [ok(`it is shared with the group ${group}: ${listed}`), ...found]
  return found.length > 0 ? found : [warning(`the group ${group} has no members`, `As root: usermod -aG ${group} USER`)]
}
