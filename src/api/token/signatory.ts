import { check } from '../../model/document/check.ts'
// The holder's side of signing: it checks that each draft is what it asked for, as far as it can tell.

import type { Duplex } from 'node:stream'
import * as z from 'zod'
import { contentOf } from '../../model/author.ts'
import { withStoredAmounts } from '../../model/revisions.ts'
import type { Spec } from '../../model/spec.ts'
import { specSchema } from '../../model/spec-rules.ts'
import type { Applied } from '../../model/views.ts'
import { parseOrigin, readTemplate, uidOf } from '../../model/workload.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { canonicalJson } from '../../util/hash.ts'
import { conform, decodePlain } from '../../wire/codec.ts'
import { type Identity, identityFromSeed } from '../../wire/keys.ts'
import { readMessage, writeMessage } from '../../wire/messages.ts'
import { type MeshRecord, type RecordOf, recordSchema } from '../../wire/records.ts'
import { readSigned, sameBytes, seal, signedBytes, wireVersion } from '../../wire/signing.ts'
import {
  blankSignature,
  endsBlank,
  filledIn,
  isFreshlyWritten,
  statementOf,
  statementPayload,
} from '../../wire/statement.ts'
import type { Token } from '../../wire/token.ts'
import { type SignAnswer, type SignRequest, signRequestSchema } from '../../wire/token-signing.ts'
import { type Asked, signedKindsOf } from './routes.ts'

const statementSchema = z.looseObject({ v: z.literal(wireVersion), mesh: z.string(), kind: z.string() })
type Statement = z.infer<typeof statementSchema>
type Checked = MeshRecord | { kind: 'session' }

/** Signs the drafts of one token. */
export class Signatory {
  private readonly identity: Identity
  /** The pages so far of a batch. */
  private readonly begun = new WeakMap<Asked, Uint8Array[]>()
  private readonly specs = new WeakMap<Asked, Map<unknown, unknown>>()

  constructor(private readonly token: Pick<Token, 'mesh' | 'seed'>) {
    this.identity = identityFromSeed(token.seed)
  }

  answer(
    { payloads: drafts, last }: Pick<SignRequest, 'payloads' | 'last'>,
    asked: Asked | undefined,
  ): Omit<SignAnswer, 'id'> {
    try {
      ensure(asked !== undefined, 'for no open request')
      const records = drafts.map((draft) => this.check(draft, asked))
      const kinds = records.map(({ kind }) => kind)
      const statements = drafts.map((draft, at) => this.signStatement(draft, records[at], asked))
      const payloads = drafts.map((draft, at) => (statements[at]?.length ? filledIn(draft, statements[at]) : draft))
      const signatures = payloads.map((payload) => this.identity.sign(signedBytes('record', payload)))
      const sealed = payloads.map((payload, at) => seal(this.identity.id, signatures[at] as Uint8Array, payload))
      const all = [...(this.begun.get(asked) ?? []), ...sealed]
      ensure(all.length <= Math.max(1, this.specsOf(asked).size), 'more often than the request needs')
      this.begun.set(asked, last ? [] : all)
      // These two are never stored.
      if (last && !kinds.includes('authorship') && !kinds.includes('session')) asked.signed = all
      return { signatures, statements }
    } catch (error) {
      const remedy = 'If this machine has another release of Berth than the peers, upgrade the older'
      return { signatures: [], refused: `${messageOf(error).slice(0, 500)}. ${remedy}` }
    }
  }

  /** No bytes unless the draft applies a spec that was sent, and has a blank for the signature. */
  private signStatement(draft: Uint8Array, record: Checked | undefined, asked: Asked): Uint8Array {
    const isApplied = record?.kind === 'workload' && !asked.route.endsWith('/changes') && isFreshlyWritten(record)
    const hasBlank = isApplied && sameBytes(record.statement, blankSignature) && endsBlank(draft)
    const statement = hasBlank && statementOf(record, record)
    if (!statement) return new Uint8Array()
    return this.identity.sign(signedBytes('record', statementPayload(this.token.mesh, statement)))
  }

  private check(payload: Uint8Array, asked: Asked): Checked {
    const fields = decodePlain(payload)
    const statement = conform(fields, statementSchema, payload.length)
    const { kind } = statement
    ensure(statement.mesh === this.token.mesh, 'for another mesh')
    ensure(signedKindsOf(asked.route).includes(kind), 'a kind of record that the request does not make')
    if (kind === 'session') {
      checkSession(statement, asked)
      return { kind }
    }
    const record = conform(fields, recordSchema, payload.length)
    this.checkRecord(record, asked)
    return record
  }

  private checkRecord(record: MeshRecord, asked: Asked): void {
    const { name, prefix } = (asked.params ?? {}) as Record<string, unknown>
    if (record.kind === 'workload') this.checkVersion(record, asked)
    else if (record.kind === 'authorship') this.checkAuthorship(record, asked)
    else if (record.kind === 'tombstone') ensure(parseOrigin(record.origin).name === name, 'for another workload')
    else if (record.kind === 'secret') {
      ensure(record.name === name, 'for another secret')
      ensure((record.box === undefined) === asked.route.startsWith('DELETE'), 'another change')
    } else if ('prefix' in record) ensure(record.prefix === prefix, 'for another quota')
  }

  private checkVersion(version: RecordOf<'workload'>, asked: Asked): void {
    const { name } = parseOrigin(version.origin)
    ensure(this.isAbout(name, asked), 'for another workload')
    const drafted = readTemplate(version)?.spec
    if (asked.route.endsWith('/changes')) {
      // The spec is the one that is stored, which the holder does not have.
      const change = asked.body as { do: string; replicas?: number; failed?: boolean; slots?: unknown }
      const isScaled = change.replicas === undefined || !drafted || change.replicas === drafted.replicas
      const isForSome = change.failed === true || change.slots !== undefined
      const isAsWide = isForSome === (version.slots?.picked !== undefined)
      ensure(version.change === change.do && isScaled && isAsWide, 'another change')
      return
    }
    const sent = this.sentSpec(name, asked)
    const isSame = sent && drafted && canonicalJson(withStoredAmounts(sent, drafted)) === version.spec
    ensure(isSame === true, `another spec of ${name} than was sent`)
  }

  private checkAuthorship({ name, content }: RecordOf<'authorship'>, asked: Asked): void {
    ensure(this.isAbout(name, asked), 'for another workload')
    if (asked.route.endsWith('/changes')) return
    const sent = this.sentSpec(name, asked)
    const isSame = sent && spellingsOf(sent).some((spec) => contentOf({ spec: canonicalJson(spec) }) === content)
    ensure(isSame === true, `another spec of ${name} than was sent`)
  }

  /** As the peer reads it, with its defaults, and with numbers where flags gave text. */
  private sentSpec(name: string, asked: Asked): Spec | undefined {
    const checked = check(specSchema, JSON.parse(JSON.stringify(this.specsOf(asked).get(name))))
    return checked.problems ? undefined : checked.value
  }

  private isAbout(name: unknown, asked: Asked): boolean {
    return this.specsOf(asked).has(name)
  }

  /** What the request says about each workload that it names. */
  private specsOf(asked: Asked): Map<unknown, unknown> {
    const { body, params } = asked
    const specs =
      this.specs.get(asked) ??
      new Map(
        Array.isArray(body) ? body.map((spec) => [spec?.name, spec]) : [[(params as { name?: string })?.name, body]],
      )
    this.specs.set(asked, specs)
    return specs
  }
}

/** A peer keeps an amount as text where the stored spec has it so. */
function spellingsOf(spec: Spec): Spec[] {
  const [cpu, memory] = [`${spec.resources?.cpu}`, `${spec.resources?.memory}`]
  const stored = [{}, { cpu }, { memory }, { cpu, memory }] as Spec['resources'][]
  return stored.map((resources) => withStoredAmounts(spec, { ...spec, resources }))
}

function checkSession(statement: Statement, asked: Asked): void {
  const { command } = (asked.body ?? {}) as Record<string, unknown>
  ensure(canonicalJson(statement.command ?? null) === canonicalJson(command ?? null), 'another command')
}

function ensure(condition: boolean, otherwise: string): asserts condition {
  if (!condition) throw new BerthError('forged', `the peer asked the token to sign ${otherwise}`)
}

/** Answers the peer's requests for signatures, and rejects once the stream breaks. */
export async function signOn(
  stream: Duplex,
  token: Token,
  askedOn: (stream: number) => Asked | undefined,
): Promise<never> {
  const signatory = new Signatory(token)
  for (;;) {
    const request = await readMessage(stream, signRequestSchema)
    await writeMessage(stream, { id: request.id, ...signatory.answer(request, askedOn(request.stream)) })
  }
}

/** What the lost peer would have answered, once another has stored the records. For a batch, nothing. */
export function answerFrom({ body, signed: [sealed] }: Asked, stored: Pick<Applied, 'storedOn' | 'peers'>): unknown {
  if (Array.isArray(body) || !sealed) return undefined
  const { value } = readSigned<RecordOf<'workload' | 'tombstone'>>(sealed)
  const about = { name: parseOrigin(value.origin).name, uid: uidOf(value.origin), ...stored }
  if (value.kind === 'tombstone') return about
  const { generation } = value
  return { ...about, generation, action: generation === 1 ? 'created' : 'updated', warnings: [] } satisfies Applied
}
