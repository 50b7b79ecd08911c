import { diffConcealed, type FieldChange } from '../model/spec-diff.ts'
import { tokenPrefix } from '../model/token.ts'
import { lowest } from '../util/hash.ts'
import { LazyMap } from '../util/lazy-map.ts'
import { asText } from './describe.ts'
import type { Entry } from './entry.ts'
import { digestOf } from './references.ts'
import { holdsStatement, writtenIn } from './statements.ts'

export type AuthorProof = 'proved' | 'reported'

/** What an entry says of a spec's author, in a form that is cheap to keep. */
export interface AuthorClaim {
  key: string
  id: string
  name: string
}

export function authorClaimIn(entry: Entry): AuthorClaim {
  const { uid, workload, command, image, files } = entry
  const { id, node, user } = (entry.author ?? {}) as Record<string, unknown>
  const key = digestOf([uid, workload, writtenIn(entry), id, user, command, image, files]).slice(0, 32)
  return { key, id: asText(id), name: asText(node) }
}

/** The authors' statements in an export. Any log may hold one, so ask only once all are read and verified. */
export class Authors {
  private readonly stated = new Set<string>()
  private readonly tokens = new Map<unknown, string>()

  /** `nameOf` is by the verified roster: a statement proves a key, and only the roster says whose that is. */
  constructor(private readonly nameOf: (id: string) => string | undefined) {}

  take(entry: Entry): void {
    if (entry.type === 'token.created') this.tokens.set(entry.tokenId, tokenPrefix + asText(entry.token))
    if (holdsStatement(entry)) this.stated.add(authorClaimIn(entry).key)
  }

  proofOf({ key, id, name }: AuthorClaim): AuthorProof {
    return this.stated.has(key) && name === (this.nameOf(id) ?? this.tokens.get(id)) ? 'proved' : 'reported'
  }
}

/** The generations of workloads, for the differences between them. */
export class SpecHistory {
  private readonly specs = new Map<string, unknown>()
  /** By uid, then generation. Of two that share one, that with the higher hash has won. */
  private readonly generations = new LazyMap<unknown, Map<number, Entry>>(() => new Map())

  take(entry: Entry): void {
    if (holdsStatement(entry)) {
      this.specs.set(authorClaimIn(entry).key, (entry.statement as { spec?: unknown } | undefined)?.spec ?? {})
    }
    if (entry.type !== 'workload.applied' || typeof entry.generation !== 'number') return
    const known = this.generations.of(entry.uid)
    const rival = known.get(entry.generation)
    if (!rival || asText(rival.hash) < asText(entry.hash)) known.set(entry.generation, entry)
  }

  isStated(applied: Entry): boolean {
    return this.specs.has(authorClaimIn(applied).key)
  }

  /** Against the latest earlier generation that the logs hold. With no statement, only a few fields are known. */
  diffOf(applied: Entry): FieldChange[] {
    const known = this.generations.of(applied.uid)
    const generation = Number(asText(applied.generation))
    const before =
      known.get(generation - 1) ??
      lowest(
        [...known].filter(([other]) => other < generation),
        ([other]) => [-other],
      )?.[1]
    if (!before) return []
    const isWhole = this.isStated(before) && this.isStated(applied)
    const fieldsOf = (entry: Entry): object => {
      const { app, replicas, command, image, files } = entry
      const spec = isWhole ? (this.specs.get(authorClaimIn(entry).key) as object) : {}
      return { ...spec, app, replicas, command, image, files }
    }
    const diff = diffConcealed(fieldsOf(before), fieldsOf(applied))
    const isOtherSpec = ['apply', 'rollback'].includes(asText(applied.change))
    return isWhole || !isOtherSpec ? diff : [...diff, { field: 'other fields', maybe: true }]
  }
}
