import { enrol } from './enrol.ts'
import { costsOf, type Figures, type Part } from './figures.ts'
import { type Box, type Measured, Rig } from './rig.ts'

const restS = 30

/** Five peers, and `size` workers. Disks are always simulated. */
export const fleet: Part = async (size) => {
  const rig = new Rig()
  const peers = await rig.add('peer', 5)
  const [owner, heir] = peers
  const workers = await enrol(rig, owner, size)
  const nodes = size + peers.length
  const figures: Figures = {}
  const show = (label: string, run: Measured, peer: Box, per = 1) => {
    const [busiest, all] = [run.of(peer), run.of(...workers)]
    if (per === 1) figures[`${label}: virtual s`] = run.virtualMs / 1000
    figures[`${label}: frames, a worker`] = all.frames / size / per
    figures[`${label}: kB, a worker`] = all.bytes / 1000 / size / per
    Object.assign(figures, costsOf(`${label}, the peer`, busiest, per))
  }

  let agent = ''
  const rollOut = await rig.measure(async () => {
    ;[agent] = await rig.apply(owner, [{ name: 'agent', kind: 'system' }])
    await rig.until('it is healthy everywhere', () => owner.good(agent) === nodes)
  })
  show('system roll-out', rollOut, owner)
  await rig.pass(32_000)
  show('at rest, a second', await rig.measure(() => rig.pass(restS * 1000)), owner, restS)

  const census = await rig.measure(async () => {
    const { mesh, claims } = heir.node
    mesh.store.commitUnder({ uid: agent, epoch: mesh.store.epoch(agent) }, (tx) => claims.take(tx))
    const { polls } = heir.node.controller
    await rig.until('the census is over', () => heir.good(agent) === nodes && !polls.get(agent))
  })
  show('census', census, heir)

  const heal = rig.split(peers, workers)
  await rig.pass(12_000)
  const reconnect = await rig.measure(async () => {
    heal()
    await rig.linked()
    await rig.untilEach('is compared', workers, ({ identity }) => heir.node.controller.poller.isCurrent(identity.id))
    await rig.until('it is healthy everywhere', () => heir.good(agent) === nodes)
  })
  show('all reconnect', reconnect, heir)
  if (rig.running !== nodes) throw new Error(`${rig.running} copies run on ${nodes} nodes`)
  return figures
}
