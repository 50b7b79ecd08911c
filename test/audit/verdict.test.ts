import { describe, expect, test } from 'vitest'
import { describeProblem } from '../../src/audit/bundle.ts'
import { openCheckpoint } from '../../src/audit/checkpoint.ts'
import type { Event } from '../../src/audit/entry.ts'
import { checkProof, type Demands, summarize, verifyExport } from '../../src/audit/index.ts'
import { formatProof } from '../../src/audit/proof.ts'
import { verifyStrictly } from '../../src/wire/keys.ts'
import { cosignedAtMs, filesOf, mesh, program, rosterOf, Scribe, subject, template } from './scribe.ts'
import { bundleOf, type Files } from './simulated.ts'

const dayMs = 86_400_000
const [d1, d2] = ['1'.repeat(24), '2'.repeat(24)]
const verify = (files: Files, demands: Demands = {}) => verifyExport(bundleOf(files), { mesh, ...demands })
const problemsOf = async (files: Files, demands?: Demands) =>
  (await verify(files, demands)).problems.map(describeProblem)

/** A peer, an auditor and a worker. `notesAt` has each log cosigned by every witness. */
function trio() {
  const [p, a, w] = [new Scribe('p'), new Scribe('a'), new Scribe('w')]
  const roster = [p.admit(p, 'peer'), p.admit(a, 'auditor'), p.admit(w, 'worker')]
  for (const scribe of [a, w]) scribe.log({ type: 'node.changed' })
  p.log({ type: 'workload.applied', ...subject, template, ...program })
  const notesAt = (wallMs: number) => ({
    p: p.checkpointAt(wallMs, a),
    a: a.checkpointAt(wallMs, p),
    w: w.checkpointAt(wallMs, p) + w.checkpointAt(wallMs, a),
  })
  const exported = (notes: Record<string, string> = notesAt(cosignedAtMs)) =>
    filesOf(roster, [a, p, w], Object.values(notes).join(''))
  /** Of a log and its notes from one moment, and the rest from a later one. */
  const swapped = (name: 'p' | 'a' | 'w', agoMs: number, meanwhile: () => void) => {
    const [notes, { logs }] = [notesAt(cosignedAtMs - agoMs), exported()]
    meanwhile()
    const files = exported({ ...notesAt(cosignedAtMs), [name]: notes[name] })
    return { ...files, logs: files.logs.map((log, at) => (log.folder === name ? logs[at] : log)) }
  }
  const tell = (type: Event['type'], decision: string) => p.log({ type, ...subject, decision, nodeId: w.id })
  return { p, a, w, roster, notesAt, exported, swapped, tell }
}

/** It passes with these caveats, and so fails `strict`. */
async function expectCaveats(files: Files, ...caveats: RegExp[]) {
  expect(await verify(files)).toMatchObject({ ok: true, caveats: caveats.map((one) => expect.stringMatching(one)) })
  expect(await verify(files, { strict: true })).toMatchObject({ ok: false, problems: [] })
}

test('a verdict says how far each log is complete, and who witnessed that', async () => {
  const { w, p, exported, notesAt } = trio()
  const notes = notesAt(cosignedAtMs)
  w.log({ type: 'node.changed' })
  const verdict = await verify(exported({ ...notes, later: w.checkpointAt(cosignedAtMs + 1000, p) }), { strict: true })
  expect(summarize(verdict)).toMatchObject({
    status: 'verified',
    logs: [
      { name: 'a', entries: '1', complete: 'entry 0, 2026-06-01T12:00:00Z', witnesses: 'p' },
      { name: 'p', entries: '1', complete: 'entry 0, 2026-06-01T12:00:00Z', witnesses: 'a' },
      { name: 'w', entries: '2', complete: 'entry 1, 2026-06-01T12:00:01Z', witnesses: 'p' },
    ],
  })
})

describe('a log that is swapped, with its notes, for an earlier one', () => {
  test("is caught by the witnesses' times", async () => {
    const { w, swapped } = trio()
    const files = swapped('w', 30 * dayMs, () => w.log({ type: 'exec.exited' }))
    await expectCaveats(files, /^the log of w is known to be complete only up to 2026-05-02T12:00:00Z, 30d before/)
    const within = (days: number) => ({ strict: true, maxAge: { ms: days * dayMs, nowMs: cosignedAtMs } })
    expect(await problemsOf(files, within(29))).toEqual([expect.stringMatching(/^w: it was last witnessed .* 30d ago/)])
    const { logs } = summarize(await verify(files, within(29)))
    expect(logs.map(({ complete }) => complete)).toEqual([...Array(2).fill('entry 0, 2026-06-01T12:00:00Z'), 'failed'])
    expect((await verify(files, within(30))).ok).toBe(true)
  })

  test('is caught by a start that its controller knows of, however recent', async () => {
    const { p, w, swapped, tell } = trio()
    const files = swapped('w', 0, () => {
      w.log(p.decide(w, d1))
      tell('decision.placed', d1)
    })
    await expectCaveats(files, /^the log of w is stale: entry 2 of p tells/)
  })

  test('is caught by an end that its controller knows of', async () => {
    const { p, w, swapped, tell, exported } = trio()
    w.log(p.decide(w, d1))
    const files = swapped('w', 0, () => {
      w.log({ type: 'instance.exited', ...subject, decision: d1, final: true })
      tell('decision.ended', d1)
      // No host need have heard of these.
      p.decide(w, d2)
      tell('decision.unsettled', d2)
    })
    await expectCaveats(files, /^the log of w is stale: entry 2 of p tells/)
    expect((await verify(exported())).caveats).toEqual([])
  })

  test('is caught by a request or a record that its node signed later', async () => {
    const { p, a, w, swapped } = trio()
    const applied: Event = { type: 'workload.applied', ...subject, actor: p.actor, hash: 'c'.repeat(64) }
    await expectCaveats(
      swapped('p', 0, () => [p, a].map((by) => by.log(applied))),
      /^the log of p is stale: entry 1 of a/,
    )
    await expectCaveats(
      swapped('p', 0, () => w.log(p.decide(w, d1))),
      /^p signed 1 of the requests/,
    )
  })
})

describe('an export that lacks', () => {
  test('a whole log says so, and meets no demand', async () => {
    const whole = trio().exported()
    const files = { ...whole, logs: whole.logs.slice(0, 2) }
    await expectCaveats(files, /^there is no log of w .*, although a witness vouches for 1 of its entries/)
    for (const demands of [{ witnesses: 1 }, { maxAge: { ms: dayMs, nowMs: cosignedAtMs } }]) {
      expect(await problemsOf(files, demands)).toEqual(['w: its log is absent, so no witness vouches for it'])
    }
  })

  test('its cosignatures is witnessed by nobody', async () => {
    const files = trio().exported({})
    await expectCaveats(files, ...Array(3).fill(/is not witnessed/))
    expect(summarize(await verify(files)).logs[0]).toMatchObject({ complete: 'not witnessed', witnesses: 'nobody' })
    expect(await problemsOf(files, { maxAge: { ms: dayMs, nowMs: cosignedAtMs } })).toHaveLength(3)
  })

  test('a forget fails, unless no peer signed it', async () => {
    const forgetting = (by: 'p' | 'a') => {
      const all = trio()
      const { actor, id } = all[by]
      const record = all[by].record({ kind: 'forget', node: all.w.id, stands: [], checkpoint: all.w.head(), by: id })
      all.a.log({ type: 'node.forgotten', actor, nodeId: all.w.id, record })
      if (by === 'p') all.p.log({ type: 'node.forgotten', actor, nodeId: all.w.id, record })
      return { files: all.exported(), roster: rosterOf([...all.roster, record]) }
    }
    const { files, roster } = forgetting('p')
    expect(await problemsOf(files)).toEqual(['_roster: it lacks the forget of w that entry 1 of a holds'])
    const later = { strict: true, maxAge: { ms: 0, nowMs: cosignedAtMs } }
    expect(await verify({ ...files, roster }, later)).toMatchObject({ ok: true, logs: [{}, {}, { closed: true }] })
    await expectCaveats(forgetting('a').files, /^the roster lacks a record about w/)
  })

  test("a second peer's forget, which may list a longer log than the first, is a caveat", async () => {
    const [p, q, w] = [new Scribe('p'), new Scribe('q'), new Scribe('w')]
    const roster = [p.admit(p, 'peer'), p.admit(q, 'peer'), p.admit(w, 'worker')]
    const { actor } = p
    const forgetBy = (peer: Scribe) => {
      w.log({ type: 'node.changed' })
      return peer.record({ kind: 'forget', node: w.id, stands: [], checkpoint: w.head(), by: p.id })
    }
    const record = forgetBy(p)
    for (const peer of [p, q]) peer.log({ type: 'node.admitted', actor, nodeId: q.id, record: roster[1] })
    for (const peer of [p, q]) peer.log({ type: 'node.forgotten', actor, nodeId: w.id, record })
    const notes = p.checkpoint(q) + q.checkpoint(p)
    await expectCaveats(filesOf([...roster, record], [p, q, w], notes), /^the roster lacks a record about w/)
    const whole = filesOf([...roster, record, forgetBy(q)], [p, q, w], notes)
    expect(await verify(whole, { strict: true })).toMatchObject({ ok: true })
  })
})

describe('the witnesses that are asked for', () => {
  const { p, a, w, exported, notesAt } = trio()
  const notes = notesAt(cosignedAtMs - dayMs)
  w.log({ type: 'node.changed' })
  const files = exported({ ...notes, later: w.checkpointAt(cosignedAtMs, p).repeat(2) })
  const maxAge = { ms: 1000, nowMs: cosignedAtMs }

  test.for<[string, Demands, RegExp[]]>([
    ['any one', { witnesses: 1 }, []],
    ['any two', { witnesses: 2 }, [/^a: entry 0 is not vouched for by 2/, /^p: entry 0/, /^w: entry 1/]],
    ['the peer', { witnessKeys: [p.id] }, []],
    ['the auditor', { witnessKeys: [a.id] }, [/^w: entry 1 is not vouched for by 1 of the witnesses that you named/]],
    ['both', { witnessKeys: [a.id, p.id], witnesses: 2 }, [/^w: entry 1/]],
    ['a worker too', { witnessKeys: [p.id, w.id] }, [/^_roster: the witness \w+ is no peer or auditor/]],
    ['any one, lately', { maxAge }, [/^a: it was last/, /^p: it was last/]],
    ['the auditor, lately', { maxAge, witnessKeys: [a.id] }, [/^a: it was/, /^p: it was/, /^w: it was/, /^w: entry 1/]],
  ])('must vouch for every entry: %s', async ([, demands, problems]) => {
    expect(await problemsOf(files, demands)).toEqual(problems.map((one) => expect.stringMatching(one)))
  })

  test('keep no log young by a clock that is ahead', async () => {
    const ahead = exported({ ...notesAt(cosignedAtMs), w: w.checkpointAt(cosignedAtMs + dayMs, p) })
    expect(await problemsOf(ahead, { maxAge })).toEqual([expect.stringMatching(/^w: its age is not known/)])
  })
})

test('a proof without a roster proves no membership, and says so', () => {
  const { w, p, roster } = trio()
  const proof = formatProof(w.lines[0], 0, [], openCheckpoint(verifyStrictly, w.checkpoint(p)))
  expect(checkProof(proof, { mesh })).toMatchObject({
    membership: false,
    caveats: [expect.stringContaining('proves no membership')],
  })
  expect(checkProof(proof, { mesh, roster: rosterOf(roster) })).toMatchObject({ membership: true, caveats: [] })
})
