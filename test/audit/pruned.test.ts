import { describe, expect, test } from 'vitest'
import { describeProblem } from '../../src/audit/bundle.ts'
import { formatCheckpoint, signHead } from '../../src/audit/checkpoint.ts'
import { type Event, leafOf } from '../../src/audit/entry.ts'
import { formatReceipt, parseReceipt, type Receipt, verifyWithReceipt } from '../../src/audit/index.ts'
import { formatStart, startOf } from '../../src/audit/log-start.ts'
import { type Edge, grow, rootOf } from '../../src/audit/merkle.ts'
import type { Machine } from '../sim/machine.ts'
import { run } from '../sim/run.ts'
import { Stage } from '../sim/stage.ts'
import { filesOf, mesh, program, rosterOf, Scribe, subject, template } from './scribe.ts'
import { bundleOf, exportFrom, type Files } from './simulated.ts'

type Log = Files['logs'][number]

const linesOf = ({ events }: Log) => `${events}`.split('\n').slice(0, -1)
const eventsOf = (lines: string[]) => Buffer.from(lines.map((line) => `${line}\n`).join(''))
const edgeOver = (lines: string[]) =>
  lines.reduce<Edge | undefined>((edge, line) => grow(edge, leafOf(Buffer.from(line))), undefined)

/** Anyone can do this to an export. */
function cut(files: Files, firsts: Record<string, number>): Files {
  const logs = files.logs.map((log) => {
    const [lines, first] = [linesOf(log), firsts[log.folder]]
    if (!first) return log
    return {
      ...log,
      start: formatStart(startOf(edgeOver(lines.slice(0, first)))),
      events: eventsOf(lines.slice(first)),
    }
  })
  return { ...files, logs }
}

async function verify(files: Files, after?: Receipt) {
  const { verdict, receipt } = await verifyWithReceipt(bundleOf(files), { mesh, after })
  const problems = verdict.problems.map(describeProblem)
  return { ...verdict, problems, receipt: receipt && parseReceipt(formatReceipt(receipt)) }
}

const [d1, d2] = ['1'.repeat(24), '2'.repeat(24)]
const started = (decision: string): Event => ({ type: 'instance.started', ...subject, decision })
const matching = (...patterns: RegExp[]) => patterns.map((one) => expect.stringMatching(one))

/** A year in which all that the rules remember is set up. `prune` drops all of it, as its nodes would. */
function firstYear() {
  const [p, a, w] = [new Scribe('p'), new Scribe('a'), new Scribe('w')]
  const roster = [p.admit(p, 'peer'), p.admit(a, 'auditor'), p.admit(w, 'worker')]
  const tokenId = new Scribe('ci').id
  const token = { name: 'ci', scope: 'we', readOnly: false }
  const record = p.record({ kind: 'token', token: tokenId, ...token, time: 1, ttlMs: 1 })
  const { actor } = p
  a.log({ type: 'node.changed' })
  p.log({ type: 'token.created', actor, ...token, token: 'ci', tokenId, record })
  p.log({ type: 'workload.applied', ...subject, template, ...program })
  const claim = p.record({ kind: 'claim', uid: subject.uid, counter: 2 })
  p.log({ type: 'owner.changed', ...subject, actor, epoch: 2, record: claim })
  w.log(p.decide(w, d1))
  w.log({ type: 'volume.frozen', volumes: ['data'] })
  const exported = () => filesOf(roster, [a, p, w], a.checkpoint(p) + p.checkpoint(a) + w.checkpoint(a))
  const prune = (firsts = { p: p.lines.length, w: w.lines.length }) => {
    p.log({ type: 'log.pruned', nodeId: p.id, first: firsts.p } as unknown as Event)
    w.log({ type: 'log.pruned', nodeId: w.id, first: firsts.w } as unknown as Event)
    return () => cut(exported(), firsts)
  }
  const byToken: Event = { type: 'workload.applied', ...subject, actor: { node: 'token:ci', id: tokenId } }
  return { p, a, w, roster, exported, prune, byToken }
}

describe('a pruned log', () => {
  test('passes with a caveat that counts the checks which needed its past, and whole after the year before', async () => {
    const { p, w, exported, prune, byToken } = firstYear()
    const { receipt } = await verify(exported())
    const pruned = prune()
    w.log(started(d1))
    p.log(byToken)
    w.log(p.decide(w, d2, { epoch: 2 }))
    expect(await verify(pruned())).toMatchObject({
      ok: true,
      logs: [{ first: 0 }, { first: 4, verifiedFrom: 4 }, { first: 2, verifiedFrom: 2 }],
      caveats: matching(
        /^entries 0 to 3 of p are pruned and not verified, nor are 2 of/,
        /^entries 0 to 1 of w .* 1 of/,
      ),
    })
    expect((await verifyWithReceipt(bundleOf(pruned()), { mesh, strict: true })).verdict.ok).toBe(false)
    const second = await verify(pruned(), receipt)
    expect(second).toMatchObject({
      ok: true,
      caveats: [],
      logs: [{}, { first: 4, verifiedFrom: 0 }, { verifiedFrom: 0 }],
    })
    const third = prune()
    w.log(started(d1))
    expect(await verify(third(), second.receipt)).toMatchObject({ ok: true, caveats: [] })
    expect(formatReceipt(second.receipt as Receipt).length).toBeLessThan(1500)
  })

  test('is not made whole by an earlier export that is pruned itself', async () => {
    const { prune } = firstYear()
    const { receipt } = await verify(prune()())
    expect((await verify(prune()(), receipt)).caveats).toEqual(matching(/^entries 0 to 3 of p/, /^entries 0 to 1 of w/))
  })

  test.for<[string, (year: ReturnType<typeof firstYear>) => unknown, RegExp]>([
    ['a start with no place', ({ w }) => w.log(started(d2)), /^w: entry 3 starts an instance/],
    ['an epoch with no claim', ({ p, w }) => p.decide(w, d2, { epoch: 3 }), /^p: entry 5 .*not claimed/],
    ['a token beyond its scope', ({ p, byToken }) => p.log({ ...byToken, workload: 'db' }), /^p: entry 5 .*may not/],
    [
      'a volume that was given up',
      ({ p, w }) => w.log({ ...p.decide(w, d2), volumes: ['data'] }),
      /^w: entry 3 .*gave up/,
    ],
  ])('hides %s only while the year before is left out', async ([, misbehave, problem]) => {
    const year = firstYear()
    const { receipt } = await verify(year.exported())
    const pruned = year.prune()
    misbehave(year)
    expect(await verify(pruned())).toMatchObject({ ok: true, caveats: matching(/pruned/, /pruned/) })
    expect((await verify(pruned(), receipt)).problems).toEqual(matching(problem))
  })

  test('is held to the rules that need nothing of its past', async () => {
    const { p, w, prune } = firstYear()
    const pruned = prune()
    w.log({ type: 'instance.exited', ...subject, decision: d1, final: true })
    w.log(started(d1))
    w.log({ ...p.decide(w, d2), command: ['mine'] })
    expect((await verify(pruned())).problems).toEqual(
      matching(/^w: entry 4 starts/, /^w: entry 5 names another command/),
    )
  })

  test('leaves a request that points into its past uncompared, and later exports say so', async () => {
    const { p, w, exported, prune } = firstYear()
    const late = p.decide(w, d2)
    const { receipt } = await verify(exported())
    const pruned = prune({ p: p.lines.length, w: 0 })
    expect((await verify(pruned(), receipt)).caveats).toEqual([])
    w.log(late)
    const second = await verify(pruned(), receipt)
    expect(second.caveats).toEqual(matching(/^p signed 1 of the requests, .* is pruned past them/))
    expect((await verify(prune()(), second.receipt)).caveats).toEqual(matching(/^no export has .* entry 3 of w/))
  })

  test('fails if no node logged that it pruned it, or its start is wrong or absent', async () => {
    const { p, w, exported, prune } = firstYear()
    expect((await verify(cut(exported(), { w: 1 }))).problems).toEqual(
      matching(/^w: entry 0 is missing: no node logged/),
    )
    p.log({ type: 'log.pruned', logs: [{ nodeId: w.id, first: 2 }] } as unknown as Event)
    expect(await verify(cut(exported(), { w: 2 }))).toMatchObject({
      ok: true,
      logs: [{}, {}, { first: 2, entries: 2 }],
    })
    const files = prune()()
    const { start = '' } = files.logs[1]
    const other = files.logs[2].start?.split('\n')[2] ?? ''
    const starts = [
      undefined,
      start.replace('\n5\n', '\n6\n'),
      start.replace('\n5\n', '\n9\n'),
      start.replace(/.{44}\n$/, ''),
      start.replace(/.{44}\n$/, `${other}\n`),
      'x',
    ]
    const withStart = (text?: string) =>
      verify({ ...files, logs: files.logs.with(1, { ...files.logs[1], start: text }) })
    for (const text of starts) expect((await withStart(text)).problems[0]).toMatch(/^p: /)
    expect((await withStart(`\uFEFF${start.replaceAll('\n', '\r\n')}`)).ok).toBe(true)
  })
})

describe('an export after another', () => {
  test('fails if there is a gap between them', async () => {
    const { w, exported, prune } = firstYear()
    const { receipt } = await verify(exported())
    w.log(started(d1))
    expect((await verify(prune()(), receipt)).problems).toEqual(
      matching(/^w: there is a gap: entry 2 of w is in neither/),
    )
  })

  test('fails if a log was rewritten, also with its witnesses and then pruned, or is shorter or absent', async () => {
    const [one, other] = [firstYear(), firstYear()]
    const shorter = one.exported()
    one.w.log({ type: 'node.changed', note: 'one' })
    other.w.log({ type: 'node.changed', note: 'other' })
    const { receipt } = await verify(one.exported())
    for (const files of [other.exported(), other.prune()()]) {
      expect((await verify(files, receipt)).problems).toEqual(matching(/^w: .* differs from the earlier export/))
    }
    expect((await verify(shorter, receipt)).problems).toEqual(
      matching(/^w: entry 2 is missing: .* the earlier export has 3/),
    )
    const absent = { ...shorter, logs: shorter.logs.slice(0, 2) }
    expect((await verify(absent, receipt)).problems).toEqual([
      'w: the earlier export has this log, and this one does not',
    ])
  })

  test('fails if it lacks a forget, or is of another mesh', async () => {
    const { p, w, roster, exported } = firstYear()
    const forget = p.record({ kind: 'forget', node: w.id, stands: [], checkpoint: w.head(), by: p.id })
    const { receipt } = await verify({ ...exported(), roster: rosterOf([...roster, forget]) })
    expect((await verify(exported(), receipt)).problems).toEqual(matching(/^_roster: it lacks the forget of w/))
    const foreign = { ...(receipt as Receipt), mesh: 'f'.repeat(32) }
    expect((await verify(exported(), foreign)).problems).toEqual(
      matching(/^_roster: the earlier export is of another mesh/),
    )
  })

  test('fails if a log began after the earlier export, and is pruned', async () => {
    const { p, a, w, roster, exported } = firstYear()
    const { receipt } = await verify(exported())
    const x = new Scribe('x')
    x.log({ type: 'node.changed' })
    x.log({ type: 'log.pruned', nodeId: x.id, first: 1 } as unknown as Event)
    const files = filesOf([...roster, p.admit(x, 'worker')], [a, p, w, x], exported().witnessed + x.checkpoint(a))
    expect(await verify(files, receipt)).toMatchObject({ ok: true, caveats: [] })
    expect((await verify(cut(files, { x: 1 }), receipt)).problems).toEqual(
      matching(/^x: there is a gap: entry 0 of x is in neither/),
    )
  })

  test('fails if it drops a member whose log the earlier export lacked', async () => {
    const { p, roster, exported } = firstYear()
    const { receipt } = await verify({
      ...exported(),
      roster: rosterOf([...roster, p.admit(new Scribe('x'), 'worker')]),
    })
    expect((await verify(exported(), receipt)).problems).toEqual(matching(/^_roster: it lacks the admission of/))
  })

  test('goes on missing a member that was left out, once the entry that admits it is pruned', async () => {
    const { p, a, w, roster, exported, prune } = firstYear()
    const x = new Scribe('x')
    const record = p.admit(x, 'worker')
    p.log({ type: 'node.admitted', actor: p.actor, node: 'x', nodeId: x.id, record })
    let { receipt } = await verify(exported())
    for (let year = 0; year < 2; year++) {
      const next = await verify(prune()(), receipt)
      expect(next.caveats).toEqual(matching(/^the roster lacks a record about/))
      receipt = next.receipt
    }
    x.log({ type: 'node.changed' })
    const whole = filesOf([...roster, record], [a, p, w, x], exported().witnessed + x.checkpoint(a))
    expect(await verify(whole, receipt)).toMatchObject({ ok: true, caveats: [] })
  })

  test("keeps the other logs in its receipt if it is only one node's", async () => {
    const { exported } = firstYear()
    const files = exported()
    const { receipt: after } = await verify(files)
    const own = bundleOf({ ...files, logs: files.logs.slice(0, 1) })
    expect((await verifyWithReceipt(own, { mesh, after, partial: true })).receipt).toEqual(after)
  })

  test('takes a receipt as Windows saves it, and nothing else for one', async () => {
    const { receipt } = await verify(firstYear().exported())
    const text = formatReceipt(receipt as Receipt)
    expect(parseReceipt(`\uFEFF${text.replace('\n', '\r\n')}`)).toEqual(receipt)
    for (const bad of ['', 'null', text.slice(0, -9), text.replace('"size"', '"x"')]) {
      expect(() => parseReceipt(bad)).toThrow('it is not a receipt')
    }
    expect(() => parseReceipt(text.replace('/v1', '/v2'))).toThrow('Upgrade Berth')
  })
})

test.for([12])('what a mesh logs amid faults breaks no rule wherever it is split in two (seed %i)', async (seed) => {
  const world = new Stage(seed)
  await run(world)
  const peer = world.machines.find(({ node }) => node?.mesh.roster.self?.role === 'peer') as Machine
  const whole = await exportFrom(world, peer)
  const { mesh } = peer.berth.mesh.messageSigner
  for (const share of [0.2, 0.5, 0.8]) {
    const sizeOf = (log: Log) => Math.ceil(share * linesOf(log).length)
    const earlier = whole.logs.map((log) => {
      const { identity } = world.machines.find(({ identity }) => log.key.includes(identity.id)) as Machine
      const lines = linesOf(log).slice(0, sizeOf(log))
      const head = signHead(identity, mesh, { size: lines.length, root: rootOf(edgeOver(lines)) })
      const checkpoint = formatCheckpoint({ mesh, node: identity.id, head, cosignatures: [] })
      return { ...log, checkpoint, events: eventsOf(lines) }
    })
    const { receipt } = await verifyWithReceipt(bundleOf({ ...whole, witnessed: '', logs: earlier }))
    const later = cut(whole, Object.fromEntries(whole.logs.map((log) => [log.folder, sizeOf(log)])))
    for (const after of [undefined, receipt]) {
      const { problems, caveats, logs } = (await verifyWithReceipt(bundleOf(later), { after })).verdict
      expect(problems.map(({ message }) => message)).toEqual(
        matching(...logs.map(() => /no node logged that it pruned/)),
      )
      expect(logs.map(({ verifiedFrom }) => verifiedFrom)).toEqual(logs.map(({ first }) => (after ? 0 : first)))
      expect(caveats.filter((caveat) => caveat.includes('stale'))).toEqual([])
    }
  }
})
