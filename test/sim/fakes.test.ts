import { expect, test } from 'vitest'
import { verifyMessage, verifyStrictly } from '../../src/wire/keys.ts'
import { diskContract } from '../contract/disk.ts'
import { networkContract } from '../contract/network.ts'
import { runtimeContract } from '../contract/runtime.ts'
import { FakeDisk } from './disk.ts'
import { run } from './run.ts'
import { FakeRuntime } from './runtime.ts'
import { Life } from './scheduler.ts'
import { Signatures } from './signatures.ts'
import { Stage } from './stage.ts'
import { World } from './world.ts'

diskContract('the fake disk', () => {
  const world = new World(1)
  const disk = new FakeDisk(world.scheduler, world.dice)
  return {
    disk: disk.open(new Life()),
    until: (condition) => world.until(condition),
    reopen: () => disk.open(new Life()),
  }
})

networkContract('the fake network', () => {
  const world = new World(1)
  let count = 0
  const addNode = () => {
    const [name, life] = [`n${++count}`, new Life()]
    const key = String(count).repeat(64)
    const stop = () => {
      world.network.detach(name, true)
      life.alive = false
    }
    return { key, network: world.network.attach(name, key, life), stop }
  }
  return { addNode, until: (condition) => world.until(condition) }
})

runtimeContract('the fake runtime', () => {
  const world = new World(1)
  const uptime = () => world.nowMs
  const machine = new FakeRuntime(world.scheduler, world.dice, { uptime, rate: 1 })
  let daemon = new Life()
  const restart = () => {
    daemon.alive = false
    daemon = new Life()
    return machine.connect(daemon)
  }
  // Time stands still between events, and the contract waits for certain times.
  const tick = () => world.scheduler.after(10, undefined, tick)
  tick()
  const argv = {
    exit: (code: number) => ['exit', String(code), '1'],
    forever: ['serve'],
    ignoreTerm: ['stubborn'],
    missing: ['missing'],
  }
  return { runtime: restart(), restart, uptime, argv, until: (condition) => world.until(condition) }
})

test('a memoised signature is a real one, and a changed message is still refused', () => {
  const identity = new Signatures().identity('n1')
  for (let size = 0; size < 50; size++) {
    const message = Buffer.alloc(size * 7, size)
    const signature = identity.sign(message)
    expect(
      [verifyMessage, verifyStrictly, identity.verify].map((verify) => verify(identity.id, message, signature)),
    ).toEqual([true, true, true])
    expect(identity.verify(identity.id, Buffer.concat([message, Buffer.of(0)]), signature)).toBe(false)
  }
})

test('the same seed gives the same trace, and another seed another', async () => {
  const hashes = []
  for (const seed of [7, 8, 7]) {
    const world = new Stage(seed)
    await run(world)
    hashes.push(world.traceHash())
  }
  expect([hashes[0] === hashes[2], hashes[0] === hashes[1]]).toEqual([true, false])
})
