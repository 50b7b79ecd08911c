import type { Catalog } from '../../catalog/catalog.ts'
import { readTemplate, type Version } from '../../model/workload.ts'
import type { Environment } from '../../util/environment.ts'
import { blankSignature, isFreshlyWritten, needsSeed, seedBytes } from '../../wire/statement.ts'
import type { Authorizer } from '../authorizer.ts'

export interface StatementComponents {
  env: Environment
  catalog: Catalog
  authorizer: Authorizer
}

/**
 * Signs the statement of a spec that has just been written, or leaves that to a token's holder. A workload's specs share
 * one seed, so that a variable which has not changed keeps its commitment.
 */
export function withStatement({ env, catalog, authorizer }: StatementComponents, drafted: Version): Version {
  const spec = isFreshlyWritten(drafted) ? readTemplate(drafted)?.spec : undefined
  if (!spec) return drafted
  const { statement: _ofEarlierSpec, ...rest } = drafted
  const seed = rest.seed ?? rest.previous?.seed ?? (needsSeed(spec) ? env.random.bytes(seedBytes) : undefined)
  const version = { ...rest, seed }
  return { ...version, statement: authorizer.self.signer ? blankSignature : catalog.statements.sign(version) }
}
