import { deepEqual, ok } from 'node:assert/strict'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'

const pinned = ({ name }: Machine, lostAfter: string) => ({ name: `on-${name}`, nodes: [name], lostAfter })

/** Restarts the peer while the workers' daemons are down. Returns when it first calls each workload's host lost. */
async function restartAlone(s: Stage, peer: Machine, workers: Machine[]): Promise<Map<string, number>> {
  for (const worker of workers) worker.crash()
  await s.restart(peer)
  const startedAtMs = s.nowMs
  const lostAfterMs = new Map<string, number>()
  const { catalog, controller } = peer.berth
  controller?.statuses.changed.on((uid) => {
    const name = catalog.get(uid)?.name as string
    const isLost = controller.statuses.get(uid)?.conditions.some(({ reason }) => reason === 'HostLost')
    if (isLost && !lostAfterMs.has(name)) lostAfterMs.set(name, s.nowMs - startedAtMs)
  })
  return lostAfterMs
}

export const restarts: Scenarios = {
  async 'a peer that is still taking links calls no host lost, and then the one that stays away'() {
    const [s, n1, gone, last, ...others] = await mesh('peer', ...Array(21).fill('worker'))
    for (const host of [gone, last]) await s.deploy(n1, pinned(host, '1s'))
    const lost = await restartAlone(s, n1, [gone, last, ...others])
    for (const worker of others.splice(0, 13)) worker.start()
    for (const worker of [...others, last]) {
      await s.pass(200)
      worker.start()
    }
    await s.pass(3000)
    deepEqual([...lost.keys()], ['on-n2'])
  },

  async 'a peer that is behind on its own work does not count that time as silence'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, pinned(n2, '2s'))
    const lost = await restartAlone(s, n1, [n2])
    n1.freeze(2500)
    await s.pass(2600)
    n2.start()
    await s.pass(3000)
    deepEqual([...lost.keys()], [])
  },

  async 'in a small mesh a peer that has restarted calls a host lost after lostAfter, though another keeps coming back'() {
    const [s, n1, gone, flapping, ...others] = await mesh('peer', 'worker', 'worker', 'worker', 'worker')
    await s.deploy(n1, pinned(gone, '3s'))
    const lost = await restartAlone(s, n1, [gone, flapping, ...others])
    for (const worker of others) worker.start()
    for (let times = 0; times < 35; times++) {
      await s.restart(flapping)
      await s.pass(100)
    }
    const lostAfterMs = lost.get('on-n2') ?? Number.NaN
    ok(Math.abs(lostAfterMs - 3000) < 50, `it was called lost after ${lostAfterMs} ms`)
  },
}
