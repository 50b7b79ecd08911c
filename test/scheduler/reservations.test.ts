import { expect, test } from 'vitest'
import { noLoad } from '../../src/model/node.ts'
import { leftoverOf } from '../../src/scheduler/reservations.ts'

const cores = (cpu: number) => ({ needs: { resources: { cpu }, ports: [], exclusive: false, system: false }, spec: {} })
const line = (cpu: number, more: object) => ({
  template: cores(cpu),
  slots: 1,
  nodes: new Set(['n']),
  reservations: new Map(),
  ...more,
})
const large = line(4, { wantsMore: true })
const starting = line(1, { reservations: new Map([['n', {}]]) })

test.each([
  ['one has just ended there', true, [large], false],
  ['one is about to be used up there', false, [starting, large], false],
  ['none has ended, since its owner may never make one', false, [large], true],
  ['it has all that it may have', true, [line(4, {})], true],
])('whether a line that lacks a reservation keeps a node from a small job, when %s', (_, wasReserved, ahead, fits) => {
  const load = { ...noLoad, instances: 1, used: { cpu: 1 } }
  const host = { id: 'n', facts: { capacity: { cpu: 4 } }, load }
  const node = { host, running: () => [{ needs: cores(1).needs, count: 1 }], wasReserved }
  expect(leftoverOf(node as never, load, cores(1) as never, ahead as never, 0).fits).toBe(fits)
})
