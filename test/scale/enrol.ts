import { Directory } from '../../src/mesh/directory.ts'
import { InviteUses } from '../../src/mesh/joining/invite-uses.ts'
import { Roster } from '../../src/mesh/roster.ts'
import type { Change } from '../../src/store/disk.ts'
import { encode } from '../../src/wire/codec.ts'
import { MessageSigner } from '../../src/wire/signing.ts'
import { Life } from '../sim/scheduler.ts'
import type { Box, Rig } from './rig.ts'

/**
 * Starts workers as members that have joined before. A roster for each would take time and memory by the square of
 * their number. So one worker fetches it, and the others share its rows and what it has made of them. No member may
 * join or change after that.
 */
export async function enrol(rig: Rig, founder: Box, count: number): Promise<Box[]> {
  const [first] = await rig.add('worker', 1)
  const others = rig.build('worker', count - 1)
  const { store, records, messageSigner } = founder.node.mesh
  const model = first.node.mesh
  const facts = model.directory.facts(first.identity.id)
  for (const { identity, name } of others) {
    store.commit((tx) => records.sign(tx, { kind: 'admission', node: identity.id, name, role: 'worker' }))
    records.merge(
      records.open(new MessageSigner(identity, messageSigner.mesh).sign('record', { kind: 'card', seq: 1, facts })),
      false,
    )
  }
  await rig.pass(3000)

  const reading = first.memory.open(new Life()).range({ gte: '', lt: '\x7f' })
  await rig.pass(1)
  const rows = await reading
  const sharedRows = new Map(rows.filter(([key]) => /^(feed|record)\//.test(key)))
  const copied = rows.filter(([key]) => /^(cursor\/|meta\/(feeds|mesh)$)/.test(key))
  for (const box of others) {
    const own: Change = ['meta/node', encode(box.identity.id)]
    box.sharedRows = sharedRows
    void box.memory.open(new Life()).write([...copied, own])
  }
  await rig.pass(5)
  const restore = [
    shareOnLoad(Roster, model.roster, ['admissions', 'everyone', 'membership', 'lists']),
    shareOnLoad(Directory, model.directory, ['nodeInfos']),
    shareOnLoad(InviteUses, model.inviteUses, ['admissions', 'inviteOf']),
  ]
  for (const box of others) await box.start()
  await rig.untilEach('is up', others, ({ up }) => up)
  for (const undo of restore) undo()
  await rig.linked()
  await rig.pass(2000)
  return [first, ...others]
}

/** Has `load` take these fields from the model, until the function that it returns is called. */
function shareOnLoad({ prototype }: { prototype: { load(): unknown } }, model: object, fields: string[]): () => void {
  const { load } = prototype
  const missing = fields.filter((field) => !model[field])
  if (missing.length > 0) throw new Error(`there is no ${missing} to share`)
  prototype.load = function () {
    for (const field of fields) this[field] = model[field]
  }
  return () => Object.assign(prototype, { load })
}
