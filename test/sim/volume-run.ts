import { VolumeMover } from '../../src/requests/volumes/move.ts'
import { BerthError } from '../../src/util/errors.ts'
import { Faults } from './faults.ts'
import type { Machine } from './machine.ts'
import type { Stage } from './stage.ts'

const faultsMs = 30_000
const restMs = 180_000
const app = { app: 'shop', nodes: ['w1'], lostAfter: '4s', stopGrace: '3s' }

export const isVolumeSeed = (seed: number): boolean => seed % 40 === 25

const moverOn = ({ berth }: Machine) => new VolumeMover({ ...berth.mesh, ...berth }, 'sim')

/**
 * One run: users on two peers move an app's volume between three hosts, cancel the moves and change the app's secret,
 * amid faults. `Invariants` fails if two copies are written. Once the faults stop, the operator must be able to bring the
 * app to any host, where it must run once, with the data that it has had from the start and a secret that was set.
 */
export async function moveVolumes(s: Stage): Promise<void> {
  const { dice } = s
  const peers = ['p1', 'p2'].map((name) => s.add(name, { role: 'peer' }))
  const hosts = [s.add('w1', { role: 'worker' }), s.add('w2', { role: 'worker' }), peers[1]]
  for (const machine of s.machines) await s.join(machine, machine === peers[0] ? undefined : peers[0])
  await s.linked()
  const passwords: string[] = []
  const setPassword = ({ berth }: Machine) => {
    passwords.push(`password ${passwords.length}`)
    return berth.secretRequests.set('password', Buffer.from(passwords.at(-1) as string), {})
  }
  await s.finish(setPassword(peers[0]))
  const command = dice.pick([['serve', '1'], ['serve', '1500'], ['stubborn']])
  await s.deploy(peers[0], {
    ...app,
    name: 'db',
    command,
    volumes: { data: '/data' },
    secrets: { PASSWORD: 'password' },
  })
  await s.deploy(peers[0], { ...app, name: 'web', ports: { http: { port: 'auto', hosts: ['shop.example.com'] } } })
  const { data } = hosts[0].volumes.open('data')
  for (const { volumes } of hosts) volumes.copyMs = dice.pick([50, 2000])

  const allowRefusal = (error: Error): string => {
    if (!(error instanceof BerthError)) s.fail(`a request threw: ${error.stack}`)
    s.note('', `a request is refused: ${error.message}`)
    return error.message
  }
  const move = (on: Machine, to: Machine) => {
    s.note(on.name, `the user moves the volume to ${to.name}`)
    return moverOn(on).move({ name: 'data', to: to.name })
  }
  const cancel = (on: Machine) => {
    s.note(on.name, 'the user cancels the move')
    return moverOn(on).cancel({ name: 'data' })
  }
  /** Few moves last until the user's next request. */
  const moveAndCancel = (on: Machine) => {
    const canceller = dice.pick(peers)
    s.scheduler.after(
      dice.between(0, 2500),
      canceller.life,
      () => canceller.node && cancel(canceller).catch(allowRefusal),
    )
    return move(on, dice.pick(hosts))
  }
  const faults = new Faults(s, dice.pick([1, 2, 4]))
  faults.start()
  for (const untilMs = s.nowMs + faultsMs; s.nowMs < untilMs; await s.pass(dice.between(100, 5000))) {
    const on = dice.pick(peers)
    if (!on.node || (on.life?.frozenUntilMs ?? 0) > s.nowMs) continue
    const request = dice.weighted<() => Promise<unknown>>([
      [3, () => move(on, dice.pick(hosts))],
      [3, () => moveAndCancel(on)],
      [1, () => cancel(on)],
      [1, () => setPassword(on)],
    ])
    request().catch(allowRefusal)
  }
  faults.stop()
  for (const machine of s.machines) machine.start()
  await s.linked()

  const target = dice.pick(hosts)
  const isHome = () => ['db', 'web'].every((name) => String(s.running(name)) === target.name)
  for (let refusal: string | undefined, deadlineMs = s.nowMs + restMs; ; ) {
    await s.pass(10_000)
    // The operator does as the last refusal says.
    if (refusal?.includes('has been cancelled')) await s.finish(cancel(dice.pick(peers))).catch(allowRefusal)
    const first = hosts.find(({ name }) => refusal?.includes(`is being moved to ${name}`)) ?? target
    refusal = await s.finish(move(dice.pick(peers), first)).then(() => undefined, allowRefusal)
    await s.pass(5000)
    if (!refusal && isHome()) break
    if (s.nowMs > deadlineMs)
      s.fail(`the app does not come to run on ${target.name}: ${refusal ?? 'nothing is refused'}`)
  }
  if (target.volumes.named.get('data')?.data !== data) s.fail(`db runs on ${target.name} without its data`)
  const [{ launch }] = s.processes('db')
  if (!passwords.includes(launch.env.PASSWORD)) s.fail('db runs without its secret')
  s.check()
}
