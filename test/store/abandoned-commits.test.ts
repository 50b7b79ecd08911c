import { expect, test } from 'vitest'
import { mesh } from '../sim/stage.ts'

test('an abandoned commit leaves the roster with the forget that it would have replaced', async () => {
  const [, n1, n2] = await mesh('peer', 'worker')
  const { store, records, roster, id } = n1.berth.mesh
  const node = n2.identity.id
  const forget = (stands: string[]) => ({ kind: 'forget', node, stands, by: id }) as const
  const { sealed } = store.commit((tx) => records.sign(tx, forget(['a'.repeat(64)])))
  const abandon = () =>
    store.commit((tx) => {
      records.sign(tx, forget([]))
      throw new Error('abandoned')
    })
  expect(abandon).toThrow('abandoned')
  expect(roster.proofAgainst([node])).toContainEqual(sealed)
})
