import { expect, test } from 'vitest'
import { type OwnDemand, readReport, writeReport } from '../../src/controller/queue-report.ts'
import { needsOf } from '../../src/model/fit.ts'
import { limits } from '../../src/model/limits.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import type { Template } from '../../src/model/workload.ts'
import { EndedUse, halfLifeMs, nodeShareOf, useOf } from '../../src/scheduler/recent-use.ts'
import { reserve } from '../../src/scheduler/reservations.ts'
import { decode, encode } from '../../src/wire/codec.ts'
import { reportQueue } from '../../src/wire/queue.ts'

const needs = (spec: object) => needsOf(parseSpec({ name: 'job', kind: 'job', command: 'true', ...spec }))

test.each([
  [{ resources: { gpu: 1, cpu: 1 } }, 0.25],
  [{ resources: { gpu: 1, cpu: 4 } }, 0.5],
  [{}, 0.01],
  [{ exclusive: true }, 1],
  [{ resources: { board: 0 } }, 0.01],
])('a slot of %j counts for %d of its node', (spec, share) => {
  expect(nodeShareOf(needs(spec), { cpu: 8000, gpu: 4 })).toBe(share)
})

test('use halves each hour, ends at nothing, and is kept for the accounts with the most', () => {
  expect(useOf(0.25, 4000)).toBeCloseTo(1000, 0)
  const ended = new EndedUse()
  for (let at = 1; at <= 2000; at++) ended.add(`user ${at}`, at, 0)
  const later = ended.with([['user 2000', 5]], halfLifeMs)
  expect([later.size, later.get('user 2000')]).toEqual([limits.queueAccounts, 1005])
  expect(ended.with([], 24 * halfLifeMs).size).toBe(0)
})

test("a job that is not in its host's load yet makes the node seem no sooner clear", () => {
  const load = { seq: 1, used: { cpu: 1000 }, ports: [], instances: 1, system: 0, exclusive: false }
  const host = { id: 'a', facts: { capacity: { cpu: 4000 } }, load }
  const small = { needs: needs({ resources: { cpu: 1 } }), count: 1 }
  const clearBy = (endsByMs?: number) => {
    const running = [
      { ...small, endsByMs },
      { ...small, endsByMs: 5000, sent: true },
    ]
    return reserve(needs({ resources: { cpu: 4 } }), [{ host, running, reserved: [] }], 1, undefined, 0).get('a')
  }
  expect([clearBy(), clearBy(9000)]).toMatchObject([{ byMs: undefined }, { byMs: 9000 }])
})

test("a report of any queue can be read, and one account's lines crowd out no other's", () => {
  const hex = (at: number, length: number) => at.toString(16).padStart(length, '0')
  const template = { hash: hex(1, 24), needs: needs({}) } as Template
  const lines = Array.from({ length: 300 }, (_, at): OwnDemand => {
    const nodes = Array.from({ length: 64 }, (_, node) => hex(at + node, 12))
    const standing = { uid: hex(at, 32), priority: 0, use: 0, time: at, rank: [], account: at < 299 ? 'ann' : 'bob' }
    const reservations = new Map(nodes.map((node) => [node, { byMs: 5000 }]))
    return { ...standing, template, slots: 10_000, nodes: new Set(nodes), reservations }
  })
  const job = { uid: hex(1, 32), template: template.hash, needs: template.needs, count: 1, sent: false }
  const written = writeReport(lines, [[hex(1, 12), Array(5000).fill(job)]], new Map(), 1000)
  const report = decode(encode({ ...written, life: 1, seq: 1, loads: [] }), reportQueue.request)
  const { demands } = readReport(report, 70_000, () => ({ template, account: '' }))
  expect([demands.length, demands[16].uid, report.running.length]).toEqual([256, hex(299, 32), 1024])
  expect(demands[0].reservations.get(hex(0, 12))?.byMs).toBe(74_000)
})
