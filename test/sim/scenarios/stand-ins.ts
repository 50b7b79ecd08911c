import { deepEqual, equal, ok } from 'node:assert/strict'
import { mesh, type Scenarios } from '../stage.ts'
import { specOf } from '../world.ts'

/** Services that n1 owns, and that run on n3. */
async function services(count: number) {
  const made = await mesh('peer', 'peer', 'worker', 'worker')
  const [s, n1] = made
  const names = Array.from({ length: count }, (_, at) => `web-${at}`)
  const specs = names.map((name) => specOf({ name, selector: 'name=n3' }))
  await s.finish(n1.berth.changes.apply(specs, {}))
  await s.until(() => s.processes().length === count)
  await s.pass(1500)
  return { made, names }
}

export const standIns: Scenarios = {
  async 'a stand-in logs each statement once, and not all of them at once'() {
    const { made, names } = await services(45)
    const [s, n1, n2] = made
    n1.destroy()
    await s.logs(n2, 'workload.stated')
    const stated = () => s.entries(n2, 'workload.stated').map(({ workload }) => workload)
    ok(stated().length < names.length)
    await s.pass(1000)
    deepEqual(stated().sort(), names.sort())
  },

  async 'a stand-in that waits for one host still shows what the others have said'() {
    const [s, n1, n2] = (await services(2)).made
    s.lose('status', 'answer', { caller: 'n2', target: 'n4' })
    n1.destroy()
    await s.logs(n2, 'workload.stated')
    await s.pass(200)
    equal((await s.get(n2, 'web-0')).status?.slots.healthy, 1)
  },
}
