import { expect, test } from 'vitest'
import { Rig } from '../scale/rig.ts'

test('a peer that is too busy to answer itself says so', async () => {
  const rig = new Rig()
  const [{ node }] = await rig.add('peer', 1, 1000)
  node.controller.decisions.recentIds = () => new Promise((resolve) => node.env.clock.after(4000, () => resolve([])))
  const listing = node.queries.decisions({}).catch((error) => error)
  await rig.pass(5000)
  expect(await listing).toMatchObject({ code: 'busy' })
})
