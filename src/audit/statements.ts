import * as z from 'zod'
import { BerthError } from '../util/errors.ts'
import { seal, toBase64 } from '../wire/signing.ts'
import { type Statement, statementPayload } from '../wire/statement.ts'
import type { Entry } from './entry.ts'

const statedSchema = z.object({
  author: z.object({ id: z.string().regex(/^[0-9a-f]{64}$/), user: z.string().optional() }),
  statement: z.object({ spec: z.unknown(), signature: z.string().regex(/^[A-Za-z0-9+/]{85}[AQgw]==$/) }),
})

export const statementRecordSchema = z.object({ kind: z.literal('statement') })

export function holdsStatement({ type, statement }: Entry): boolean {
  return type === 'workload.stated' || (type === 'workload.applied' && statement !== undefined)
}

/** The generation in which the entry's spec was applied. */
export function writtenIn({ written, generation }: Entry): unknown {
  return written ?? generation
}

/**
 * The signed record that the entry says its author made, in base64. It is made of the entry's own fields, so its signature
 * holds only if they are what the author wrote.
 */
export function statementRecordOf(mesh: string, entry: Entry): string {
  const { author, statement } = statedSchema.safeParse(entry).data ?? {}
  if (!author || !statement) throw new BerthError('forged', "holds an author's statement that cannot be read")
  const { workload, command, image, files } = entry
  const { spec, signature } = statement
  const stated: Statement = { workload, generation: writtenIn(entry), user: author.user, command, image, files, spec }
  return toBase64(seal(author.id, Buffer.from(signature, 'base64'), statementPayload(mesh, stated)))
}
