import { deepEqual, ok } from 'node:assert/strict'
import { BerthError } from '../../src/util/errors.ts'
import type { Machine } from './machine.ts'
import type { Stage } from './stage.ts'

const mostCores = 3

export const isQuotaSeed = (seed: number): boolean => seed % 40 === 5

/**
 * A team applies, updates and deletes at random under a quota of CPU. With no `faults` it never has more than that. With
 * them, once all is calm, every peer must count exactly what runs, and nothing may wait while there is room for it.
 */
export async function runUnderQuota(s: Stage, faults: boolean): Promise<void> {
  const { dice } = s
  for (const [at, role] of (['peer', 'peer', 'peer', 'worker', 'client'] as const).entries()) {
    const scope = role === 'client' ? 'a-' : undefined
    await s.join(s.add(`n${at + 1}`, { role, scope }), at === 0 ? undefined : s.machines[0])
  }
  await s.linked()
  await s.pass(2000)
  const [peers, hosts, client] = [s.machines.slice(0, 3), s.machines.slice(0, 4), s.machines[4]]
  await s.finish(peers[0].berth.quotaRequests.set('a-', { cpu: mostCores }, {}))
  const coresInUse = (): number => s.processes().reduce((sum, { launch }) => sum + Number(launch.env.CORES), 0)
  let peak = 0
  s.watch(() => {
    peak = Math.max(peak, coresInUse())
  })

  const act = (on: Machine): Promise<unknown> => {
    const [name, cpu] = [`a-web${dice.int(0, 3)}`, dice.pick([0.25, 0.5, 1])]
    const spec = { replicas: dice.int(1, 3), resources: { cpu }, env: { CORES: String(cpu) } }
    const command = ['exit', '0', dice.pick(['100', '3000'])]
    const update = { order: dice.pick(['stop-first', 'start-first']) }
    return dice.pick([
      () => s.apply(on, { ...spec, name: `a-job${dice.word()}`, kind: 'job', command }),
      () => s.apply(on, { ...spec, name, ...(name < 'a-web2' && { onLost: 'replace', update }) }),
      () => s.change(on, name, dice.pick(['restart', 'suspend', 'resume'] as const)),
      () => s.delete(on, name),
    ])()
  }
  const fault = (victim: Machine): (() => void) => {
    if (dice.chance(0.4)) return s.split([victim])
    if (dice.chance(0.5)) victim.crash()
    else victim.powerOff()
    return () => victim.start()
  }
  let mend: (() => void) | undefined
  for (let step = 0; step < 40; step++) {
    const on = faults ? dice.pick([...peers, client]) : client
    await (on.node && act(on))?.catch((error: unknown) => ok(error instanceof BerthError, String(error)))
    if (faults && dice.chance(0.25)) {
      mend?.()
      mend = mend ? undefined : fault(dice.pick(hosts))
    }
    await s.pass(dice.pick([0, 200, 4000]))
  }
  mend?.()
  await s.pass(120_000)

  ok(peak > 0 && (faults || peak <= mostCores), `${peak} cores were in use`)
  for (const peer of peers) {
    const [{ used, unheard }] = await s.finish(peer.berth.quotaRequests.list())
    deepEqual([used.cpu / 1000, used.instances, unheard], [coresInUse(), s.processes().length, []], peer.name)
  }
  for (const { name, template } of await s.finish(peers[0].berth.catalog.all())) {
    if (!(await s.conditions(peers[0], name)).Degraded.includes('QuotaExceeded')) continue
    ok(coresInUse() + Number(template?.spec.resources?.cpu) > mostCores, `${name} waits, and there is room`)
  }
  s.reach('at rest under a quota')
}
