import { expect, test } from 'vitest'
import { BerthError } from '../../src/util/errors.ts'
import { Rig } from '../scale/rig.ts'

test('a peer that is too busy to answer itself says so', async () => {
  const rig = new Rig()
  const [{ node }] = await rig.add('peer', 1, 1000)
  node.controller.decisions.recentIds = () => new Promise((resolve) => node.env.clock.after(4000, () => resolve([])))
  const listing = node.queries.decisions({}).catch((error) => error)
  await rig.pass(5000)
  expect(await listing).toMatchObject({ code: 'busy' })
})

test('a peer that cannot read its store says so, and not that no peer can be reached', async () => {
  const rig = new Rig()
  const [peer] = await rig.add('peer', 1, 1000)
  const { node } = peer
  peer.memory.read = () => {
    throw new BerthError('disk-failing', 'the store cannot be opened again')
  }
  const listing = node.queries.decisions({}).catch((error) => error)
  await rig.pass(5000)
  expect(await listing).toMatchObject({ code: 'disk-failing' })
})
