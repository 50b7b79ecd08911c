import fc from 'fast-check'
import { expect, test } from 'vitest'
import { openCheckpoint } from '../../src/audit/checkpoint.ts'
import { csvLines } from '../../src/audit/csv.ts'
import { describeEntry } from '../../src/audit/describe.ts'
import { type Entry, type Event, leafOf } from '../../src/audit/entry.ts'
import { Events } from '../../src/audit/event-report.ts'
import { inclusionProof, nodeHash } from '../../src/audit/merkle.ts'
import { checkProof, formatProof } from '../../src/audit/proof.ts'
import { Runs, runFields } from '../../src/audit/run-report.ts'
import { Authors } from '../../src/audit/spec-history.ts'
import { mergeTimeline } from '../../src/audit/timeline.ts'
import { verifyExport } from '../../src/audit/verify.ts'
import { verifyMessage } from '../../src/wire/keys.ts'
import { filesOf, mesh, program, Scribe, subject, template } from '../audit/scribe.ts'
import { bundleOf } from '../audit/simulated.ts'
import {
  choice,
  deepList,
  edits,
  fuzz,
  mutate,
  mutateBytes,
  mutateText,
  pick,
  toJson,
  unlessRefused,
} from './mutate.ts'

/** The logs of one placement. `retouch` may rewrite a line before its node chains and signs it. */
function placement(retouch = (line: Uint8Array) => line) {
  const [p, h] = [new Scribe('p'), new Scribe('h')]
  p.retouch = h.retouch = retouch
  const records = [p.admit(p, 'peer'), p.admit(h, 'worker')]
  const decision = 'c'.repeat(24)
  const events: Event[] = [
    { type: 'node.admitted', actor: p.actor, nodeId: h.id, record: records[1] },
    { type: 'workload.applied', ...subject, ...program, template, actor: p.actor },
  ]
  for (const event of events) p.log(event)
  h.log(p.decide(h, decision))
  h.log({ type: 'instance.started', ...subject, decision, restarts: 0 })
  h.log(p.decide(h, decision, { method: 'unload' }))
  h.log({ type: 'instance.exited', ...subject, decision, final: true, reason: 'Stopped', exitCode: 143 })
  return { p, h, files: filesOf(records, [p, h], h.checkpoint(p)) }
}

const { p, h, files } = placement()
const note = h.checkpoint(p)

test('the samples are sound', async () => {
  expect((await verifyExport(bundleOf(files))).problems).toEqual([])
})

test('a damaged checkpoint is refused, or says what was signed', () =>
  fuzz(1000, edits, async (changes) => {
    const opened = await unlessRefused(() => openCheckpoint(verifyMessage, mutateText(note, changes)))
    if (opened) expect(opened).toMatchObject({ mesh, node: h.id, head: h.head() })
  }))

test('a damaged proof is refused, or proves the same entry', () => {
  const subtree = (level: number, at: number): string =>
    level === 0 ? leafOf(h.lines[at]) : nodeHash(subtree(level - 1, 2 * at), subtree(level - 1, 2 * at + 1))
  const proof = formatProof(h.lines[1], 1, inclusionProof(subtree, 1, 4), openCheckpoint(verifyMessage, note))
  const { entry } = checkProof(proof)
  return fuzz(150, edits, async (changes) => {
    const proved = await unlessRefused(() => checkProof(mutateText(proof, changes), { mesh }))
    if (proved) expect(proved.entry).toEqual(entry)
  })
})

test('a damaged export gets a verdict, and never a good one for changed entries', () =>
  fuzz(20, fc.tuple(choice, edits), async ([which, changes]) => {
    const damaged = { ...files, logs: files.logs.map((log) => ({ ...log })) }
    const log = pick(damaged.logs, which >> 8)
    const file = pick(['roster', 'witnessed', 'key', 'checkpoint', 'events'] as const, which)
    if (file === 'events') log.events = mutateBytes(log.events, changes)
    else if (file === 'roster' || file === 'witnessed') damaged[file] = mutateText(files[file], changes)
    else log[file] = mutateText(log[file], changes)
    const { ok } = await verifyExport(bundleOf(damaged, 1 + (which % 700)))
    if (ok) expect(damaged.logs.map(({ events }) => events)).toEqual(files.logs.map(({ events }) => events))
  }))

async function verifyAndTell(at: number, change: (entry: Entry) => unknown) {
  let count = 0
  const odd = placement((line) => (count++ === at ? Buffer.from(toJson(change(JSON.parse(String(line))))) : line))
  const entries: Entry[] = []
  const verdict = await verifyExport(bundleOf(odd.files), { visit: (entry) => entries.push(entry) })
  const runs = new Runs({})
  for (const entry of entries) runs.take(entry, 'h')
  Array.from(csvLines(runFields, runs.list()))
  for (const kind of ['changes', 'access', 'members'] as const) {
    const events = new Events(kind, {})
    for (const entry of entries) events.take(entry, { name: 'h', node: h.id })
    events.list(new Authors(() => undefined))
  }
  const steps = mergeTimeline([{ name: 'h', node: h.id, entries }])
  for (const { entry } of steps) expect(describeEntry(entry)).toBeTypeOf('string')
  return verdict
}

test('whatever a node signs into its log, it can be verified and told', () =>
  fuzz(20, fc.tuple(choice, edits), ([which, changes]) => verifyAndTell(which % 8, (entry) => mutate(entry, changes))))

test('an entry that is nested deeper than any stack is a problem of its own log', async () => {
  const { problems } = await verifyAndTell(3, (entry) => ({ ...entry, command: deepList }))
  expect(problems).toMatchObject([{ log: 'h', index: 0 }])
})
