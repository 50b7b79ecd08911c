import assert from 'node:assert/strict'
import { misread } from '../log-invariants.ts'
import { append } from '../log-pruning-run.ts'
import type { Machine } from '../machine.ts'
import { mesh, type Scenarios, type Stage } from '../stage.ts'

const logOf = ({ berth }: Machine) => berth.mesh.store.log
const mirrorOf = (by: Machine, of: Machine) => by.berth.mesh.mirrors.tree(of.identity.id)
const retaining = { role: 'peer', nodeFile: { retain: { log: '30s' } } } as const

function witnessed(s: Stage, by: Machine, of: Machine): Promise<void> {
  const size = () => of.berth.mesh.publisher.witnessedSize(by.identity.id)
  return s.until(() => size() === logOf(of).size, `${by.name} has all of the log of ${of.name}`)
}

async function prune(s: Stage, { berth }: Machine, unwitnessed = false) {
  await s.pass(10)
  return s.finish(berth.mesh.pruner.prune({ beforeMs: berth.env.clock.wall(), unwitnessed }))
}

export const prunedLogs: Scenarios = {
  async 'own entries stay until a witness holds them, unless the node is told otherwise'() {
    const [s, n1, n2] = await mesh('peer', 'peer')
    await witnessed(s, n2, n1)
    const held = logOf(n1).size
    n2.crash()
    append(n1, 5)
    await s.pass(1000)
    assert.match((await prune(s, n1)).heldBack?.remedy ?? '', /Bring a witness back \(n2\)/)
    assert.equal(logOf(n1).first, held)
    assert.equal((await prune(s, n1, true)).heldBack, undefined)
    assert.ok(logOf(n1).first >= held + 5)
  },

  async 'an idle mesh that has pruned comes to rest, and a mirror goes by its own setting alone'() {
    const [s, n1, n2, n3] = await mesh(retaining, retaining, 'auditor')
    append(n1, 300)
    await s.pass(70_000)
    assert.ok(logOf(n1).first > 300 && mirrorOf(n2, n1)?.first === logOf(n1).first)
    assert.deepEqual([mirrorOf(n3, n1)?.first, misread(s, n3)], [0, undefined])
    const writes = () => s.machines.map(({ disk }) => disk.writes)
    const before = writes()
    await s.pass(80_000)
    assert.deepEqual(writes(), before)
  },

  async 'a member that returns asks for a position which is pruned, and links'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    await s.deploy(n1, { name: 'web', nodes: ['n2'] })
    n2.crash()
    append(n1, 20)
    await s.restart(n1)
    append(n1, 20)
    await prune(s, n1, true)
    await s.restart(n1)
    n2.start()
    await s.linked()
    assert.ok(!n1.berth.mesh.forks.has(n1.identity.id))
  },

  async 'a restored node is caught by a returning member, though it has pruned the place where its logs part'() {
    const [s, n1, n2] = await mesh('peer', 'worker')
    const restore = n1.disk.backUp()
    await s.deploy(n1, { name: 'web', nodes: ['n2'] })
    n2.crash()
    n1.crash()
    s.invariants.tampered.add('n1')
    restore()
    await s.restart(n1)
    append(n1, 50)
    await prune(s, n1, true)
    assert.ok(logOf(n1).first > 50)
    n2.start()
    await s.until(() => n2.node?.mesh.forks.has(n1.identity.id) ?? false, 'n2 knows of the fork', 30_000)
  },

  async 'a witness that was away is shown that the pruned log grew from its checkpoint, and keeps what it had'() {
    const [s, n1, n2, n3] = await mesh('peer', 'peer', 'auditor')
    await witnessed(s, n3, n1)
    append(n1, 150)
    // It takes the page, and n1 never hears so.
    const stop = s.lose('witness', 'answer', { from: 'n3' })
    await s.until(() => (mirrorOf(n3, n1)?.size ?? 0) > 150)
    n1.crash()
    await s.pass(100)
    const had = mirrorOf(n3, n1)?.size
    n3.crash()
    stop()
    await s.restart(n1)
    for (const count of [70, 3, 1, 1, 1]) {
      append(n1, count)
      await s.pass(1000)
      await witnessed(s, n2, n1)
      await prune(s, n1)
    }
    await s.restart(n3)
    await witnessed(s, n3, n1)
    assert.deepEqual([mirrorOf(n3, n1)?.first, mirrorOf(n3, n1)?.earlier], [logOf(n1).first, [[0, had]]])
    assert.equal(misread(s, n3), undefined)
  },

  async 'a new witness starts from a pruned log, and catches a restore'() {
    const [s, n1] = await mesh('peer')
    append(n1, 200)
    await prune(s, n1, true)
    const restore = n1.disk.backUp()
    append(n1, 3)
    const n2 = s.add('n2', { role: 'auditor' })
    await s.join(n2, n1)
    await s.linked()
    await witnessed(s, n2, n1)
    assert.equal(s.entries(n2, 'log.pruned')[0]?.first, logOf(n1).first)
    n1.crash()
    s.invariants.tampered.add('n1')
    restore()
    n1.start()
    await s.until(() => n2.berth.mesh.forks.has(n1.identity.id), 'n2 knows of the fork', 60_000)
  },
}
