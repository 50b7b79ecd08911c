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

  async 'a peer that stands in again dates each condition from the second outage'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await s.deploy(n1, { name: 'db', nodes: ['n1'] })
    let version = 0
    for (const outage of ['first', 'second']) {
      const offMs = n2.berth.env.clock.wall()
      const heal = s.split([n1])
      await s.pass(15_000)
      const { standIn, status } = await s.get(n2, 'db')
      const [ready] = status.conditions
      deepEqual([standIn, ready.status], ['n2', 'False'])
      for (const { type, lastTransitionTime } of status.conditions)
        ok(Date.parse(lastTransitionTime) > offMs, `${type} dates from before the ${outage} outage`)
      ok(status.resourceVersion > version)
      version = status.resourceVersion
      heal()
      await s.pass(30_000)
      equal((await s.conditions(n2, 'db')).Ready, 'True Healthy')
    }
  },

  async 'an owner that has no status to give is called away only if it is'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await s.deploy(n1, { name: 'blog' })
    // So n2 has yet to hear that the owner has removed it.
    for (const method of ['offer', 'announce']) s.lose(method, 'request', { caller: 'n1' })
    for (const method of ['pull', 'records']) s.lose(method, 'answer', { caller: 'n2' })
    await s.delete(n2, 'blog')
    await s.until(() => !s.exists(n1, 'blog'))
    equal((await s.conditions(n2, 'blog')).Ready, 'Unknown Pending')
    n1.crash()
    await s.pass(500)
    equal((await s.conditions(n2, 'blog')).Ready, 'Unknown OwnerAway')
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
