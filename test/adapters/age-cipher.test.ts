import { randomBytes } from 'node:crypto'
import { expect, test } from 'vitest'
import { ageCipher } from '../../src/daemon/adapters/age-cipher.ts'
import { identityFromSeed } from '../../src/wire/keys.ts'

test('a box opens for each of its readers, for nobody else, and not once it is altered', async () => {
  const [a, b, outsider] = [1, 2, 3].map(() => {
    const seed = randomBytes(32)
    return { id: identityFromSeed(seed).id, ...ageCipher(seed) }
  })
  const plain = new Uint8Array(randomBytes(70_000))
  const box = await outsider.encrypt([a.id, b.id], plain)
  expect([await a.decrypt(box), await b.decrypt(box)]).toEqual([plain, plain])
  await expect(outsider.decrypt(box)).rejects.toThrow('no identity matched')
  box[box.length - 1] ^= 1
  await expect(a.decrypt(box)).rejects.toThrow()
})
