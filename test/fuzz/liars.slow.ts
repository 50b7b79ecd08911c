import fc from 'fast-check'
import { expect, test } from 'vitest'
import { collect } from '../../src/requests/queries/listings.ts'
import { sha256 } from '../../src/util/hash.ts'
import { decodeTrusted, encode } from '../../src/wire/codec.ts'
import type { Frame } from '../../src/wire/frames.ts'
import { methods } from '../../src/wire/methods.ts'
import { offer } from '../../src/wire/replicating.ts'
import type { Machine } from '../sim/machine.ts'
import { storedRecords } from '../sim/records.ts'
import { Stage } from '../sim/stage.ts'
import { type Context, choice, type Edit, edits, fuzz, mutate, payloadOf, pick, unlessRefused } from './mutate.ts'
import { keepBusy, readEverything, Traffic } from './traffic.ts'

/** Picks a kind first, so that the rare ones are as likely as the common. */
function pickEvenly<T>(items: T[], kindOf: (item: T) => unknown, which: number): T {
  const kind = pick([...new Set(items.map(kindOf))], which)
  return pick(
    items.filter((item) => kindOf(item) === kind),
    which >> 6,
  )
}

/** A member that runs as any other, and also sends changed copies of what it has seen, well signed. */
class Liar {
  private readonly context: Context
  private readonly lies: Edit[][] = []

  constructor(
    private readonly s: Stage,
    private readonly machine: Machine,
    private readonly traffic: Traffic,
    private readonly records: Uint8Array[],
  ) {
    const { messageSigner, server } = machine.berth.mesh
    const abouts = traffic.calls.flatMap(({ header }) => header.about ?? [])
    const ids = abouts.flatMap(({ uid, decision, template }) => [uid, decision, template])
    const domainOf = (payload: object) => ('kind' in payload ? 'record' : 'method' in payload ? 'request' : 'beat')
    this.context = {
      reseal: (payload) => messageSigner.sign(domainOf(payload), payload),
      words: [
        ...new Set([...ids, ...s.machines.map(({ identity }) => identity.id), 'a-web', 'a-old', 'a-new', 'agent']),
      ],
    }
    const answer = server.answer.bind(server)
    server.answer = async (...asked) => {
      const frame = await answer(...asked)
      const changes = asked[0] !== machine.identity.id && frame.body.length > 0 && this.lies.shift()
      if (!changes) return frame
      const body = encode(mutate(decodeTrusted(frame.body), changes, this.context))
      return {
        ...frame,
        body,
        header: messageSigner.sign('answer', { ...payloadOf(frame.header), body: sha256(body) }),
      }
    }
  }

  act(kind: number, which: number, target: number, changes: Edit[]): unknown {
    const { caller, links, messageSigner, roster, id } = this.machine.berth.mesh
    const to = pick(
      this.s.machines.filter(({ identity }) => links.isUp(identity.id)),
      target,
    )?.identity.id
    const connection = links.best(to)
    if (!connection) return
    const own = (sealed: Uint8Array) => this.context.reseal?.(payloadOf(sealed) ?? {}) as Uint8Array
    const request = () => {
      const allowed = this.traffic.calls.filter(({ header }) =>
        methods.get(header.method)?.from.includes(roster.thisNode.role),
      )
      const { header, request } = pickEvenly(allowed, ({ header }) => header.method, which)
      const { body, about } =
        mutate({ body: decodeTrusted(request.body), about: header.about }, changes, this.context) ?? {}
      const usual = header.to !== id && links.isUp(header.to) && target % 4 > 0
      // The liar's own caller must not look into the nonsense that it sends.
      const method = { ...methods.get(header.method), repeatable: undefined }
      return caller.call(usual ? header.to : to, method as never, body, about)
    }
    const record = () => {
      const sealed = pickEvenly(this.records, (one) => payloadOf(one)?.kind, which)
      const records = [mutate(own(sealed), changes, this.context)]
      // Anyone may show records of the roster in a refusal.
      links.send(connection, { t: 'refusal', code: 'busy', message: '', records })
      return caller.call(to, offer, { records })
    }
    const frame = () => {
      const { frame } = pickEvenly(this.traffic.frames, ({ frame }) => Object.keys(frame).join() + frame.t, which)
      const last = this.machine.berth.mesh.presence.latest(id)?.value
      const beat = messageSigner.sign('beat', { ...last, seq: (last?.seq ?? 0) + 1 })
      links.send(connection, mutate({ ...frame, beat } as Frame, changes, this.context))
    }
    const answer = () => void this.lies.push(changes)
    return pick([request, request, request, record, record, record, frame, answer], kind)()
  }
}

/** The forget of a key that is no member's, and a fork whose proof shows none. */
function harmlessAccusations({ berth: { mesh } }: Machine): Uint8Array[] {
  const [before, after] = [mesh.checkpoints.latest(), mesh.checkpoints.at(3)]
  const prefix = { root: after.root, proof: mesh.store.log.tree.consistency(after.size, before.size) }
  return [
    { kind: 'forget', node: sha256('nobody'), stands: [after.root], by: mesh.id, user: 'u' },
    { kind: 'fork', node: mesh.id, before, after, prefix },
  ].map((record) => mesh.messageSigner.sign('record', record))
}

const acts = fc.array(fc.tuple(choice, choice, choice, edits), { minLength: 300, maxLength: 300 })

test.for(['p2', 'worker', 'client', 'auditor'])(
  'well-signed nonsense from %s reaches no bug in any node',
  async (name) => {
    await fuzz(name === 'auditor' ? 1 : 2, acts, async (list) => {
      const s = new Stage(1)
      // A liar's own log and processes keep no promise. An error in any node's diagnostics still fails the run.
      s.invariants.watch = () => {}
      const traffic = new Traffic(s)
      await keepBusy(s)
      traffic.listening = false
      const [p1] = s.machines
      const machine = s.machines.find((one) => one.name === name) as Machine
      const records = await s.finish(storedRecords(p1))
      const liar = new Liar(s, machine, traffic, [...records, ...harmlessAccusations(s.machines[2])])
      for (const [at, act] of list.entries()) {
        const done = unlessRefused(() => liar.act(...act)).catch((error) => s.fail(error.stack))
        await s.pass(50)
        if (at % 50 === 49) JSON.stringify(await s.finish(done).then(() => readEverything(s, p1)))
      }
      await s.restart(p1)
      await s.pass(3000)
      // A peer may forget any node and delete anything.
      if (machine.options.role === 'peer') return
      for (const { name } of await s.finish(p1.berth.catalog.all())) {
        if (!name.startsWith('a-')) continue
        await unlessRefused(() => s.change(p1, name, 'restart'))
        await unlessRefused(() => s.delete(p1, name, true))
      }
      await s.until(() => !s.exists(p1, 'a-web'))
      await s.apply(p1, { name: 'a-web', nodes: ['p2'], env: { ANEW: '1' } })
      await s.until(() => s.processes('a-web').some(({ launch }) => launch.env.ANEW))
      expect((await s.finish(p1.berth.listings.workloads().then(collect))).map(({ name }) => name)).toEqual(
        expect.arrayContaining(['a-web', 'db']),
      )
      expect(
        (await s.finish(p1.berth.queries.nodes())).filter(({ role, online }) => role === 'peer' && online),
      ).toHaveLength(3)
    })
  },
)
