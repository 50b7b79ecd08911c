// Stands in for `../signatures.ts`, whose memos cost more than the signatures of `crypto.ts`.
import { createHash } from 'node:crypto'
import { LazyMap } from '../../../src/util/lazy-map.ts'
import { type Identity, identityFromSeed } from '../../../src/wire/keys.ts'

const keys = new LazyMap((label: string) => identityFromSeed(createHash('sha256').update(label).digest()))

export class Signatures {
  identity(label: string): Identity {
    return keys.of(label)
  }
}
