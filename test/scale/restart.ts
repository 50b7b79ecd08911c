import { enrol } from './enrol.ts'
import { costsOf, fill, named, type Part } from './figures.ts'
import { Rig } from './rig.ts'

const replicas = 10
const restS = 30
const downMs = 2000

/** Two peers, and `size` workers with one replica of a service each. The peer that owns those rests, and is then restarted. */
export const restart: Part = async (size) => {
  const rig = new Rig()
  const peers = await rig.add('peer', 2)
  const [owner] = peers
  const workers = await enrol(rig, owner, size)
  const selector = peers.map(({ name }) => `name!=${name}`).join(',')
  const uids = await fill(rig, owner, named('web', size / replicas, { replicas, selector }))
  await rig.untilEach('runs one', workers, ({ runtime }) => runtime.running.size === 1)
  // By then the logs are witnessed, and each host has had its first inventory.
  await rig.pass(32_000)
  await rig.quieten()
  const rest = await rig.measure(() => rig.pass(restS * 1000))

  const lost = new Set<string>()
  let [longestSilenceMs, linkedMs] = [0, 0]
  await owner.kill()
  await rig.pass(downMs)
  const back = await rig.measure(async () => {
    const startedAtMs = rig.scheduler.nowMs
    await owner.start(undefined, { onCore: true })
    await rig.until('the peer is up', () => owner.up)
    const { controller, mesh } = owner.node
    controller.statuses.changed.on((uid) => {
      if (controller.statuses.get(uid)?.conditions.some(({ reason }) => reason === 'HostLost')) lost.add(uid)
    })
    mesh.links.opened.on(({ node }) => {
      longestSilenceMs = Math.max(longestSilenceMs, mesh.presence.silentMs(node))
    })
    await rig.linked()
    linkedMs = rig.scheduler.nowMs - startedAtMs
    await rig.untilEach('is compared', workers, ({ identity }) => controller.poller.isCurrent(identity.id))
    await rig.untilEach('is healthy', uids, (uid) => owner.good(uid) === replicas)
    // The workers have their logs witnessed a moment later.
    await rig.pass(10_000)
  })
  if (rig.running !== size) throw new Error(`${rig.running} copies run, and ${size} are wanted`)

  return {
    ...costsOf('at rest, a second', rest.of(owner), restS),
    'restart: services with a slot called lost': lost.size,
    'restart: the longest silence counted, s': longestSilenceMs / 1000,
    'restart: all are linked, virtual s': linkedMs / 1000,
    'restart: reconciles': back.of(owner).planned,
    ...costsOf('restart', back.of(owner)),
  }
}
