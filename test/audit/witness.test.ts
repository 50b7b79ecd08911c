import { describe, expect, test } from 'vitest'
import { signHead } from '../../src/audit/checkpoint.ts'
import { leafOf } from '../../src/audit/entry.ts'
import { checkProof, verifyExport } from '../../src/audit/index.ts'
import { grow, rootOf } from '../../src/audit/merkle.ts'
import { limits, timing } from '../../src/model/limits.ts'
import type { Role } from '../../src/model/node.ts'
import { decodeTrusted } from '../../src/wire/codec.ts'
import type { Frame } from '../../src/wire/frames.ts'
import { status } from '../../src/wire/methods.ts'
import { offer } from '../../src/wire/replicating.ts'
import { readEntries, witness } from '../../src/wire/witnessing.ts'
import { meddleWith } from '../sim/frames.ts'
import type { Machine } from '../sim/machine.ts'
import { run } from '../sim/run.ts'
import { Stage } from '../sim/stage.ts'
import { specOf, World } from '../sim/world.ts'
import { bundleOf, exportFrom } from './simulated.ts'

async function meshOf(roles: Record<string, Role>) {
  const world = new World(1)
  for (const [name, role] of Object.entries(roles)) {
    const [founder] = world.machines
    await world.join(world.add(name, { role, scope: role === 'client' ? 'mine-' : undefined }), founder)
  }
  await world.linked()
  const [first] = world.machines
  const place = async (name: string, on: Machine, by = first) => {
    await world.finish(by.berth.changes.apply([specOf({ name, nodes: [on.name] })], {}))
    await world.until(() => world.processes(name).length === 1)
  }
  const mirrored = (by: Machine, of: Machine) => by.berth.mesh.mirrors.held(of.identity.id)?.head.size
  const witnessed = (by: Machine, of: Machine) => world.until(() => mirrored(by, of) === of.berth.mesh.store.log.size)
  const knowsFork = (on: Machine, of: Machine) => on.node?.mesh.forks.has(of.identity.id) ?? false
  const restart = async (machine: Machine, meanwhile?: () => void) => {
    machine.crash()
    meanwhile?.()
    machine.start()
    await world.until(() => machine.node !== undefined)
  }
  const backUp = (machine: Machine) => {
    const restore = machine.disk.backUp()
    return () => {
      world.invariants.tampered.add(machine.name)
      restore()
    }
  }
  const verify = async (on = first) =>
    verifyExport(bundleOf(await exportFrom(world, on)), { mesh: on.berth.mesh.messageSigner.mesh })
  return { world, machines: world.machines, place, mirrored, witnessed, knowsFork, restart, backUp, verify }
}

function append({ berth: { mesh } }: Machine, count: number, note = '') {
  mesh.store.commit((tx) => {
    for (let at = 0; at < count; at++) tx.log({ type: 'node.changed', note })
  })
}

function forged({ berth: { mesh }, identity }: Machine, size: number) {
  return signHead(identity, mesh.messageSigner.mesh, { size, root: 'ab'.repeat(32) })
}

describe('witnessing', () => {
  test('peers and auditors mirror an append within 5 s, workers do not, and then nobody writes', async () => {
    const { world, machines, place, mirrored } = await meshOf({ p: 'peer', w: 'worker', a: 'auditor' })
    const [p, w, a] = machines
    await place('web', w)
    await world.pass(5000)
    for (const [by, of] of [
      [p, w],
      [a, w],
      [a, p],
      [p, a],
    ])
      expect(mirrored(by, of)).toBe(of.berth.mesh.store.log.size)
    expect(mirrored(w, p)).toBeUndefined()
    const writes = machines.map(({ disk }) => disk.writes)
    await world.pass(4 * timing.inventoryMs)
    expect(machines.map(({ disk }) => disk.writes)).toEqual(writes)
  })

  test('a burst goes to a witness in one message, and a long log in pages', async () => {
    const { world, machines, witnessed } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await witnessed(p, w)
    let calls = 0
    world.network.meddlers.add(meddleWith({ caller: 'w', method: 'witness', part: 'request' }, () => void calls++))
    for (let at = 0; at < 10; at++) {
      append(w, 1)
      await world.pass(100)
    }
    await witnessed(p, w)
    expect(calls).toBe(1)
    append(w, 2 * limits.entriesPerPage + 1)
    await world.pass(100)
    await witnessed(p, w)
    expect(calls).toBe(4)
  })

  test('lost answers, late copies and a witness with a full disk delay it, and are no fork', async () => {
    const { world, machines, witnessed, restart, verify } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    world.network.meddlers.add(meddleWith({ method: 'witness', part: 'request' }, () => [0, 9000]))
    world.network.meddlers.add(
      meddleWith({ method: 'witness', part: 'answer' }, () => (world.dice.chance(0.5) ? [] : [0])),
    )
    for (let round = 0; round < 12; round++) {
      p.disk.full = round % 4 === 1
      append(w, 3)
      await world.pass(4500)
      if (round % 4 === 3) await restart(w)
    }
    world.network.heal()
    await witnessed(p, w)
    expect((await verify()).problems).toEqual([])
  })

  test('entries that are not synced are neither signed nor sent', async () => {
    const { world, machines, witnessed, mirrored, restart } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await witnessed(p, w)
    const { size } = w.berth.mesh.store.log
    const beforeWrite = w.disk.backUp()
    w.disk.full = true
    append(w, 5, 'lost with the power')
    await world.pass(3 * timing.inventoryMs)
    expect([w.berth.mesh.checkpoints.latest().size, mirrored(p, w)]).toEqual([size, size])
    world.invariants.tampered.add('w')
    await restart(w, () => {
      beforeWrite()
      w.disk.full = false
    })
    append(w, 7)
    await world.until(() => mirrored(p, w) === size + 7)
  })

  test('a log outlives its machine, and the forget lists the checkpoint that stands', async () => {
    const { world, machines, place, witnessed, verify } = await meshOf({ p: 'peer', q: 'peer', w: 'worker' })
    const [p, q, w] = machines
    await witnessed(p, w)
    // Only q witnesses the rest, and it is p that forgets.
    world.network.meddlers.add(meddleWith({ target: 'p', caller: 'w', method: 'witness', part: 'request' }, () => []))
    await place('web', w)
    await world.pass(1000)
    await witnessed(q, w)
    const head = w.berth.mesh.checkpoints.latest()
    w.destroy()
    await world.finish(p.berth.maintenance.forget('w', {}))
    await world.pass(5000)
    const forgets = await world.finish(p.berth.mesh.records.scan('forget'))
    expect(forgets.map(({ value }) => value.checkpoint?.root)).toContain(head.root)
    const verdict = await verify()
    expect(verdict).toMatchObject({ ok: true, caveats: [] })
    expect(verdict.logs.at(-1)).toMatchObject({ name: `w-${w.identity.id}`, entries: head.size, witnessed: head.size })
  })

  test('a witness takes nothing that does not lead to the checkpoint, or is not one line', async () => {
    const { world, machines, witnessed, mirrored } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await witnessed(p, w)
    const { caller, checkpoints } = w.berth.mesh
    const base = checkpoints.latest()
    const head = forged(w, base.size + 1)
    const send = (line: string, signed = head) =>
      world.finish(caller.call(p.identity.id, witness, { base, lines: [Buffer.from(line)], head: signed }))
    await expect(send('{}')).rejects.toMatchObject({ code: 'conflict' })
    await expect(send('{}\n{}')).rejects.toMatchObject({ code: 'malformed' })
    await expect(send('{}', { ...head, signature: base.signature })).rejects.toMatchObject({ code: 'forged' })
    append(w, 2)
    await world.until(() => mirrored(p, w) === base.size + 2)
  })

  test('a worker and a client with a scope read no log but their own', async () => {
    const { world, machines } = await meshOf({ p: 'peer', w: 'worker', c: 'client' })
    const [p, ...others] = machines
    for (const other of others) {
      const asked = other.berth.mesh.caller.call(p.identity.id, readEntries, { node: p.identity.id, from: 0, to: 1 })
      await expect(world.finish(asked)).rejects.toMatchObject({ code: 'forbidden' })
      expect((await exportFrom(world, other)).logs.map(({ folder }) => folder)).toEqual([other.name])
    }
  })

  test("a proof has the witnesses' cosignatures, and a changed one does not pass for theirs", async () => {
    const { world, machines, place } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await place('web', w)
    const proof = await world.finish(w.berth.mesh.exporter.prove(3))
    const { roster } = await exportFrom(world, p)
    const proved = checkProof(proof, { roster, mesh: p.berth.mesh.messageSigner.mesh })
    expect(proved).toMatchObject({ name: 'w', witnesses: ['p'], caveats: [], entry: { type: 'place.accepted' } })
    expect(() => checkProof(proof, { roster: 'something else\n' })).toThrow('the roster is bad: it is not a roster')
    const witnessesOf = (text: string) => {
      try {
        return checkProof(text).witnesses
      } catch (error) {
        expect(error).toHaveProperty('name', 'BerthError')
        return []
      }
    }
    expect(witnessesOf(proof)).toHaveLength(1)
    for (let at = 0; at < proof.length; at += 13) {
      expect(witnessesOf(proof.slice(0, at) + (proof[at] === '1' ? '2' : '1') + proof.slice(at + 1))).toEqual([])
    }
  })

  test('refusals of strangers are summed up in few entries', async () => {
    const { world, machines } = await meshOf({ p: 'peer' })
    const [p] = machines
    const refuse = async (count: number) => {
      const stranger = world.add(`s${world.machines.length}`, { role: 'worker' })
      stranger.invite = p.berth.mesh.invites.create({ role: 'worker', uses: 1, ttlMs: 0 })
      for (let at = 0; at < count; at++) {
        stranger.start()
        await world.until(() => !stranger.up)
      }
      await world.pass(100)
    }
    const summaries = () => world.invariants.logs.get('p')?.filter(({ type }) => type === 'strangers.refused')
    await refuse(20)
    await world.pass(timing.summaryMs)
    expect(summaries()).toMatchObject([{ counts: { 'invite-expired': 1 } }])
    await refuse(1)
    expect(summaries()).toMatchObject([{}, { counts: { 'invite-expired': 20 } }])
  })

  test.for([12, 14])('what a mesh logs amid faults verifies (seed %i)', async (seed) => {
    const world = new Stage(seed)
    await run(world)
    const peer = world.machines.find(({ node }) => node?.mesh.roster.self?.role === 'peer') as Machine
    const { problems, signatures } = await verifyExport(bundleOf(await exportFrom(world, peer)))
    expect(problems).toEqual([])
    expect(signatures).toBeGreaterThan(20)
  })
})

describe('a log that forks', () => {
  test('a restored host is out before it gives any answer, even if no witness had the entries', async () => {
    const { world, machines, place, backUp, restart, knowsFork } = await meshOf({ p: 'peer', q: 'peer', w: 'worker' })
    const [p, q, w] = machines
    world.network.meddlers.add(meddleWith({ method: 'witness', part: 'request' }, () => []))
    const restore = backUp(w)
    await place('web', w)
    await world.pass(100)
    // The position must have reached the controller's disk.
    await restart(p, () => w.crash())
    let ups = 0
    p.berth.mesh.links.up.on((node) => (ups += Number(node === w.identity.id)))
    await restart(w, restore)
    await world.until(() => [p, q, w].every((machine) => knowsFork(machine, w)))
    await world.pass(60_000)
    expect([ups, world.processes('web').length, w.berth.mesh.roster.self]).toEqual([0, 0, undefined])
    expect(q.berth.mesh.presence.isOnline(w.identity.id)).toBe(false)
    // Its slot stays blocked, and it has stopped dialling.
    expect(p.berth.controller?.decisions.all()).toHaveLength(1)
    expect(w.berth.mesh.links.all()).toEqual([])
    expect([p, q].some(({ identity }) => w.berth.mesh.forks.mustTell(identity.id))).toBe(false)
  })

  test('a restored log that has grown past the old one is caught too', async () => {
    const { world, machines, place, backUp, restart, knowsFork } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    const restore = backUp(w)
    await place('web', w)
    await world.pass(100)
    const heal = world.network.cut([
      ['p', 'w'],
      ['w', 'p'],
    ])
    await restart(w, restore)
    append(w, 50)
    await world.pass(10_000)
    expect(knowsFork(w, w)).toBe(false)
    heal()
    await world.until(() => knowsFork(p, w) && knowsFork(w, w))
  })

  test('a restored controller is caught by the worker that it placed on, and owns nothing', async () => {
    const { world, machines, place, backUp, restart, knowsFork } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await place('old', w)
    await world.pass(100)
    const restore = backUp(p)
    await place('new', w)
    await restart(p, restore)
    await world.until(() => knowsFork(w, p))
    const { controller, catalog } = p.berth
    expect(controller?.ownership.owns(catalog.named('old')?.uid ?? '')).toBe(false)
    await world.pass(60_000)
    expect(world.processes()).toHaveLength(2)
  })

  test('with a full disk it is out at once, and stays out once it can write', async () => {
    const { world, machines, place, backUp, restart, knowsFork } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    const restore = backUp(w)
    await place('web', w)
    await world.pass(100)
    w.disk.full = true
    await restart(w, restore)
    await world.until(() => knowsFork(p, w) && world.processes().length === 0)
    w.disk.full = false
    await world.pass(3000)
    p.crash()
    await restart(w)
    expect(w.berth.mesh.roster.self).toBeUndefined()
  })

  test.for([0, 1])(
    'a node that signs another history and owns up to nothing is out on its checkpoints (%i shorter)',
    async (less) => {
      const { world, machines, witnessed, knowsFork, verify } = await meshOf({ p: 'peer', q: 'peer', w: 'worker' })
      const [p, q, w] = machines
      world.invariants.tampered.add('w')
      await witnessed(p, w)
      const head = forged(w, w.berth.mesh.store.log.size - less)
      w.berth.mesh.caller.call(p.identity.id, witness, { base: head, lines: [], head }).catch(() => undefined)
      await world.until(() => [p, q, w].every((machine) => knowsFork(machine, w)))
      await world.pass(100)
      const entries = world.invariants.logs.get('q')?.filter(({ type }) => type === 'log.forked')
      expect(entries).toMatchObject([
        { node: 'w', actor: { node: 'p' }, checkpoints: [expect.any(String), expect.any(String)] },
      ])
      expect(await verify()).toMatchObject({ ok: true, caveats: [expect.stringContaining('the log of w forked')] })
    },
  )

  test("nobody is taken out on another's word", async () => {
    const { world, machines, knowsFork } = await meshOf({ p: 'peer', q: 'peer', w: 'worker' })
    const [p, q, w] = machines
    const { checkpoints, store } = w.berth.mesh
    const [after, before] = [checkpoints.at(1), checkpoints.at(3)]
    const proof = store.log.tree.consistency(1, 3)
    const otherRoot = rootOf(grow(undefined, leafOf(Buffer.from('other'))))
    const claims = [
      { after },
      { before, after },
      { before, after, prefix: { root: after.root, proof } },
      { before, after, prefix: { root: otherRoot, proof } },
      { before, after: forged(q, 3), prefix: { root: before.root, proof: [] } },
    ]
    const { messageSigner, caller } = q.berth.mesh
    const records = claims.map((claim) => messageSigner.sign('record', { kind: 'fork', node: w.identity.id, ...claim }))
    const { body } = await world.finish(caller.call(p.identity.id, offer, { records }))
    expect(body.accepted).toEqual(claims.map(() => false))

    // Nor on a position or a checkpoint that it did not sign.
    const word = {
      domain: 'answer',
      sealed: messageSigner.sign('answer', { log: { index: 99, hash: otherRoot } }),
    } as const
    const { links, presence, server } = q.berth.mesh
    const beat = presence.latest(q.identity.id)?.sealed as Uint8Array
    links.send(links.best(w.identity.id) as never, { t: 'beat', beat, up: true, ask: word })
    server.serve(witness, () => ({
      held: { head: forged(q, 99), cosignature: { seconds: 1, signature: after.signature } },
    }))
    append(w, 1)
    await world.pass(30_000)
    expect(machines.some((machine) => knowsFork(machine, w))).toBe(false)
  })

  test('a node that withholds its proof gets no link and no answer', async () => {
    const { world, machines, place, restart } = await meshOf({ p: 'peer', q: 'peer' })
    const [p, q] = machines
    await place('web', q)
    const heal = world.network.cut([['q', 'p']])
    await restart(q)
    const { positions, presence, caller } = q.berth.mesh
    const honest = positions.fieldsFor.bind(positions)
    positions.fieldsFor = (connection) => ({ ask: honest(connection)?.ask })
    await world.until(() => !p.berth.mesh.presence.isOnline(q.identity.id))
    heal()
    await world.until(() => presence.isOnline(p.identity.id))
    const asked = caller.call(p.identity.id, status, { workloads: [], inventory: true })
    await expect(world.finish(asked)).rejects.toThrow(/yet to prove/)
    expect(p.berth.mesh.presence.isOnline(q.identity.id)).toBe(false)
  })

  test('the check adds less than a round trip to a reconnect', async () => {
    const { world, machines, place, restart } = await meshOf({ p: 'peer', w: 'worker' })
    const [p, w] = machines
    await place('web', w)
    await world.pass(10_000)
    const hopMs = 100
    let firstAtMs: number | undefined
    const frames: Frame[] = []
    await restart(w, () =>
      world.network.meddlers.add((from, _to, frame) => {
        if (from === 'w') firstAtMs ??= world.nowMs
        frames.push(decodeTrusted<Frame>(frame))
        return [hopMs]
      }),
    )
    await world.until(
      () => w.berth.mesh.presence.isOnline(p.identity.id) && p.berth.mesh.presence.isOnline(w.identity.id),
    )
    expect(frames.filter((frame) => frame.t === 'beat' && frame.holding).length).toBeGreaterThanOrEqual(2)
    // One hop brings the first heartbeats, and one more the proofs.
    expect(world.nowMs - (firstAtMs ?? 0)).toBeLessThan(2.5 * hopMs)
  })
})
