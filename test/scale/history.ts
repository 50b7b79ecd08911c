import { createHash, createPrivateKey } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { type Figures, fill, named, oneMore, type Part, shortJob } from './figures.ts'
import { type Box, Rig } from './rig.ts'

/** Two peers that have run `size` jobs, each a workload of its own that is not deleted. */
export const history: Part = async (size, dir) => {
  const rig = new Rig(dir)
  const [owner, other] = await rig.add('peer', 2)
  const digestOf = ({ node }: Box) => node.mesh.records.heads.digests.work
  const agreed = () => rig.until('the peers agree', () => digestOf(owner) === digestOf(other))
  await fill(rig, owner, named('job', size, shortJob))
  await agreed()
  await rig.pass(40_000)

  await other.kill()
  await rig.pass(6000)
  await fill(rig, owner, named('missed', 10, shortJob))
  const comparison = await rig.measure(async () => {
    await other.start()
    await rig.linked()
    await agreed()
  })
  await rig.pass(15_000)
  const figures: Figures = {
    'a peer restarts and catches up on 10 jobs: frames': comparison.of().frames / 2,
    'a peer restarts and catches up on 10 jobs: kB sent': comparison.of().bytes / 2000,
    'a peer restarts and catches up on 10 jobs: disk reads': comparison.of().reads,
    ...(await oneMore(rig, owner, 'one more placement')),
  }
  for (const { workload } of owner.node.controller.decisions.all()) void owner.node.changes.delete(workload, {})
  await rig.until('nothing runs', () => rig.running === 0)
  await rig.pass(15_000)
  await rig.close()
  if (dir !== undefined) writeKey(join(dir, owner.name, 'key'), owner.name)
  return figures
}

/** So that a real daemon can be started on the folder. */
function writeKey(path: string, name: string): void {
  const der = Buffer.concat([
    Buffer.from('302e020100300506032b657004220420', 'hex'),
    createHash('sha256').update(name).digest(),
  ])
  const pem = createPrivateKey({ key: der, format: 'der', type: 'pkcs8' }).export({ type: 'pkcs8', format: 'pem' })
  writeFileSync(path, pem, { mode: 0o600 })
}
