import { enrol } from './enrol.ts'
import { costsOf, fill, named, type Part } from './figures.ts'
import { Rig } from './rig.ts'

/** Two peers and `size` workers, with ten services for each worker. One peer owns them all, and is lost. */
export const takeover: Part = async (size) => {
  const rig = new Rig()
  const [owner, heir] = await rig.add('peer', 2)
  const workers = await enrol(rig, owner, size)
  const uids = await fill(rig, owner, named('web', 10 * size, { onLost: 'replace', lostAfter: '10s' }), 1000)
  // By then the logs are witnessed and packed.
  await rig.pass(20_000)
  const wanted = rig.running
  const { mesh, claims, controller } = heir.node

  let lostLinks = 0
  mesh.links.down.on((node) => void (node === owner.identity.id || lostLinks++))
  await rig.quieten()
  await owner.powerOff()
  heir.takeCore()
  const lost = await rig.measure(async () => {
    await rig.until('all run again', () => rig.running === wanted)
    await rig.untilEach('is looked after', uids, (uid) => heir.good(uid) > 0)
  })
  const { pending } = controller.reconciler.statements
  const stated = await rig.measure(() => rig.until('the statements are logged', () => pending.size === 0))
  await rig.pass(5000)
  const rest = await rig.measure(() => rig.pass(30_000))

  // Each worker stores an epoch for each of these, and they all share one process.
  const claimed = uids.filter((uid) => !controller.ownership.owns(uid)).slice(0, size)
  const census = await rig.measure(async () => {
    for (const uid of claimed) mesh.store.commitUnder(mesh.store.fence(uid), (tx) => claims.take(tx))
    await rig.untilEach('is adopted', claimed, (uid) => controller.decisions.of(uid).length > 0)
    const isFenced = ({ node }, uid: string) => node.mesh.store.epoch(uid).key === mesh.id
    await rig.untilEach('is fenced', workers, (worker) => claimed.every((uid) => isFenced(worker, uid)))
    await rig.untilEach('has answered', workers, ({ identity }) => controller.poller.isCurrent(identity.id))
  })
  if (rig.running !== wanted) throw new Error(`${rig.running} copies run, and ${wanted} are wanted`)

  const steps = Object.entries({
    'all are looked after': lost,
    'then statements are logged': stated,
    'a census of a tenth': census,
  })
  return {
    ...Object.fromEntries(
      steps.flatMap(([label, run]) => [
        [`${label}: virtual s`, run.virtualMs / 1000],
        ...Object.entries(costsOf(`${label}, the heir`, run.of(heir))),
        [`${label}: reconciles`, run.of(heir).planned],
        [`${label}: frames, a worker`, run.of(...workers).frames / size],
        [`${label}: kB, a worker`, run.of(...workers).bytes / 1000 / size],
      ]),
    ),
    'links to workers that the heir lost': lostLinks,
    'standing in at rest: CPU ms a second, the heir': rest.of(heir).cpuMs / 30,
  }
}
