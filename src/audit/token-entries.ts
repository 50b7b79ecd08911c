import * as z from 'zod'
import type { NodeId } from '../model/node.ts'
import { tokenPrefix } from '../model/token.ts'
import type { Signed } from '../wire/signing.ts'
import { tokenRecordSchemas } from '../wire/token-records.ts'
import type { Entry } from './entry.ts'
import type { ExportRoster } from './roster.ts'

export const tokenStatementSchema = z.discriminatedUnion('kind', tokenRecordSchemas)

/** The entries whose actor signed a record, and is named from the tokens that the log's node held. */
const authored = new Set(['workload.applied', 'workload.deleted'])

/** The tokens of one log. Each method says which rule the entry breaks, if any. */
export class TokenEntries {
  readonly tokens = new Map<NodeId, { name: string; scope?: string; readOnly: boolean }>()

  /** `skipsIfPruned` is asked when a token is not known, since a pruned log may have seen it made. */
  constructor(
    private readonly members: ExportRoster,
    private readonly skipsIfPruned: () => boolean,
  ) {}

  /** For `token.created` and `token.revoked`. */
  take(entry: Entry, { signer, value }: Signed<z.infer<typeof tokenStatementSchema>>): string | undefined {
    if (this.members.get(signer)?.role !== 'peer') return 'holds a record about a token that no peer signed'
    if (entry.actor?.id !== signer) return 'names an actor other than the one who signed'
    if (value.kind === 'token')
      this.tokens.set(value.token, { name: value.name, scope: value.scope, readOnly: value.readOnly })
    const agrees =
      value.kind === 'token'
        ? entry.type === 'token.created' && entry.scope === value.scope && entry.readOnly === value.readOnly
        : entry.type === 'token.revoked'
    const name = this.tokens.get(value.token)?.name
    const isNamed = entry.token === name || (name === undefined && this.skipsIfPruned())
    const isSame = agrees && entry.tokenId === value.token && isNamed
    return isSame ? undefined : 'holds a signed record that says something else'
  }

  checkAuthor({ type, actor, workload }: Entry): string | undefined {
    if (!authored.has(type) || typeof actor?.node !== 'string' || !actor.node.startsWith(tokenPrefix)) return undefined
    const token = this.tokens.get(actor.id)
    if (!token && this.skipsIfPruned()) return undefined
    if (!token || actor.node !== tokenPrefix + token.name) return 'names as its author a token that no peer made'
    const mayWrite = !token.readOnly && typeof workload === 'string' && workload.startsWith(token.scope ?? '')
    return mayWrite ? undefined : 'names as its author a token that may not change that workload'
  }
}
