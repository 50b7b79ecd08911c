import { readTemplate, type Version } from '../model/workload.ts'
import type { Environment } from '../util/environment.ts'
import { type MessageSigner, signedBytes } from '../wire/signing.ts'
import {
  blankSignature,
  isFreshlyWritten,
  needsSeed,
  seedBytes,
  statementOf,
  statementPayload,
} from '../wire/statement.ts'
import type { Authorizer } from './authorizer.ts'

export interface StatementComponents {
  env: Environment
  messageSigner: MessageSigner
  authorizer: Authorizer
}

/**
 * Signs the statement of a spec that has just been written, or leaves that to a token's holder. A workload's specs share
 * one seed, so that a variable which has not changed keeps its commitment.
 */
export function withStatement({ env, messageSigner, authorizer }: StatementComponents, drafted: Version): Version {
  const spec = isFreshlyWritten(drafted) ? readTemplate(drafted)?.spec : undefined
  if (!spec) return drafted
  const { statement: _ofEarlierSpec, ...rest } = drafted
  const seed = rest.seed ?? rest.previous?.seed ?? (needsSeed(spec) ? env.random.bytes(seedBytes) : undefined)
  const version = { ...rest, seed }
  if (authorizer.self.signer) return { ...version, statement: blankSignature }
  const { mesh, identity } = messageSigner
  const statement = statementOf(version, version)
  return { ...version, statement: statement && identity.sign(signedBytes('record', statementPayload(mesh, statement))) }
}
