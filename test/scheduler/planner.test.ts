import { describe, expect, test } from 'vitest'
import { noLoad, noSettings } from '../../src/model/node.ts'
import { goFirst, rankOf } from '../../src/scheduler/order.ts'
import { plan } from '../../src/scheduler/planner.ts'
import { summarise } from '../../src/scheduler/summary.ts'
import { reportOf, workloadOf } from '../support/workloads.ts'

// Each row gives a spec, the open decisions as "SLOT NODE STATE REPORT [old]", and what differs from two idle nodes, a and
// b. It expects the actions, and the state and reason of the workload.

const lost = { silentMs: 1e9, quiet: true, offline: 'it is offline' }
const drained = { settings: { ...noSettings, cordoned: true, draining: true } }
const full = { load: { ...noLoad, used: { cpu: 1000 } } }
const exited = (code: number, more = {}) => ({ round: 0, try: 1, node: 'a', exit: { reason: 'Exited', code }, ...more })

function situationOf(spec: object, copies: string[], { a, b, version, results = {}, ...rest } = {}) {
  const workload = workloadOf({ resources: { cpu: 0.1 }, ...spec }, { version })
  const facts = { labels: {}, paths: [], runtimes: ['process', 'container'], capacity: { cpu: 1000 } }
  const idle = { labels: {}, facts, settings: noSettings, quiet: false, silentMs: 0, load: noLoad }
  // With all else equal, a wins.
  const hosts = [
    { ...idle, id: 'a', name: 'a', ...a },
    { ...idle, id: 'b', name: 'b', load: { ...noLoad, used: { cpu: 1 } }, ...b },
  ]
  const { hash, needs } = workload.template
  const decisions = copies.map((text, at) => {
    const [slot, node, state, reported, old] = text.split(' ')
    const report = reported && reportOf(reported)
    return { id: `d${at}`, slot, node, state, report, template: old ?? hash, needs, round: 0 }
  })
  const none = () => undefined
  return {
    ...{ workload, decisions, deleted: false, vacated: {}, fetched: new Set(), ageMs: 60_000, retryInMs: () => 0 },
    ...{
      obstacle: none,
      avoided: none,
      lastRefusal: none,
      isOut: () => false,
      missingSecret: none,
      nameOf: String,
      hosts: () => hosts,
    },
    host: (node) => hosts.find(({ id }) => id === node),
    results: new Map(Object.entries(results)),
    ...rest,
  }
}

function outcomeOf(spec: object, copies: string[], given = {}) {
  const situation = situationOf(spec, copies, given)
  const planned = plan(situation)
  const { is, remark } = summarise(situation, planned).state
  const actions = [
    ...planned.adopt.map(({ slot, node }) => `adopt ${slot} ${node}`),
    ...planned.unload.map(({ decision: { slot, node } }) => `unload ${slot} ${node}`),
    ...planned.place.map((place) => `place ${place.slot} ${place.node}${place.try > 1 ? ` try ${place.try}` : ''}`),
    ...[...planned.prefetch].map((node) => `fetch ${node}`),
  ]
  return [actions.join(', '), `${is} ${remark.reason}`]
}

function table(base: object, rows: [string, object, string[], object, string, string][]) {
  test.for(rows)('%s', ([, spec, copies, given, actions, state]) => {
    expect(outcomeOf({ ...base, ...spec }, copies, given)).toEqual([actions, state])
  })
}

describe('under a quota', () => {
  const under = (limits: object, usedByOthers = {}, more = {}, held = {}) => ({
    quota: {
      allowances: [{ prefix: 'w', limits, usedByOthers, awaited: [], ...more }],
      held: new Map(Object.entries(held)),
    },
  })
  const [waits, forbidden] = ['troubled QuotaExceeded', 'troubled QuotaForbids']
  const [running, old, stopping] = [['0 a placed running'], ['0 a placed running old'], ['1 a unloading stopping']]
  const startFirst = { onLost: 'replace', update: { order: 'start-first' } }
  const overLimit = under({ instances: 1 }, { '#': 5 })
  const job = { kind: 'job', replicas: 2 }
  const results = { 0: undefined, 1: undefined }
  table({}, [
    ['the last of the room is taken', {}, [], under({ cpu: 300 }, { cpu: 200 }), 'place 0 a', 'working Placing'],
    ['a little more waits', {}, [], under({ cpu: 300 }, { cpu: 201 }), '', waits],
    ['as many slots start as fit', { replicas: 3 }, running, under({ instances: 2 }), 'place 1 b', waits],
    ['a limit of 0 is a limit', {}, [], under({ instances: 0 }), '', waits],
    [
      'an excess of what it does not ask for is no matter',
      {},
      [],
      under({ devices: { gpu: 1 } }, { gpu: 2 }),
      'place 0 a',
      'working Placing',
    ],
    ['a copy that is stopping still counts', {}, stopping, under({ instances: 1 }), '', waits],
    ['an excess stops nothing', {}, running, overLimit, '', 'resting Reconciled'],
    ['an update goes on in an excess', {}, old, overLimit, 'unload 0 a', 'working Updating'],
    [
      'the slot that it has emptied is filled',
      {},
      [],
      under({ cpu: 0 }, {}, {}, { 0: { cpu: 100 } }),
      'place 0 a',
      'working Placing',
    ],
    ['but not with more than it had', {}, [], under({ cpu: 100 }, { cpu: 50 }, {}, { 0: { cpu: 50 } }), '', waits],
    [
      'a lost copy is replaced',
      { onLost: 'replace' },
      running,
      { ...overLimit, a: lost },
      'place 0 b',
      'working Placing',
    ],
    [
      'a lost copy that may not be replaced counts',
      { replicas: 2 },
      running,
      { ...under({ instances: 1 }), a: lost },
      '',
      'troubled HostLost',
    ],
    ['start-first needs room for both copies', startFirst, old, under({ instances: 1 }), '', waits],
    ['and uses it', startFirst, old, under({ instances: 2 }), 'place 0 a', 'working Updating'],
    ['but needs none for a drain', startFirst, running, { ...overLimit, a: drained }, 'place 0 b', 'working Updating'],
    ['a spec that breaks a rule does not start', {}, [], under({ memory: 1 }), '', forbidden],
    ['and no copy is stopped for it', {}, old, under({ memory: 1 }), '', forbidden],
    ['only its nodes are used', {}, [], under({ nodes: ['b'] }), 'place 0 b', 'working Placing'],
    ['with none of them there is no match', {}, [], under({ selector: 'pool=x' }), '', 'troubled NoMatch'],
    ['a copy on another node stays', {}, running, under({ nodes: ['b'] }), '', 'resting Reconciled'],
    [
      'a peer that has yet to report is waited for',
      {},
      [],
      under({ cpu: 900 }, {}, { awaited: ['p'] }),
      '',
      'working Census',
    ],
    [
      'unless there are only rules',
      {},
      [],
      under({ priority: 0 }, {}, { awaited: ['p'] }),
      'place 0 a',
      'working Placing',
    ],
    [
      "a job's slots take turns, which is no trouble",
      job,
      running,
      { ...under({ instances: 1 }), results },
      '',
      'working QuotaExceeded',
    ],
    [
      'what is set aside for an earlier job is not taken',
      job,
      [],
      { ...under({ cpu: 250 }, {}, { setAside: { cpu: 200 } }), results },
      '',
      waits,
    ],
  ])
})

describe('a service', () => {
  const running = ['0 a placed running']
  const old = ['0 a placed running old', '1 b placed running old']
  const replace = { onLost: 'replace' }
  const startFirst = { ...replace, update: { order: 'start-first' } }
  const census = { obstacle: () => ({ type: 'unreachable', nodes: ['b'] }) }
  const noQuorum = { noQuorum: { type: 'no-quorum', arbiters: ['x', 'y'] } }
  // biome-ignore format: a table
  table({}, [
    ['spreads its replicas', { replicas: 2 }, [], {}, 'place 0 a, place 1 b', 'working Placing'],
    ['at rest does nothing', {}, running, {}, '', 'resting Reconciled'],
    ['passes over a full node', {}, [], { a: full }, 'place 0 b', 'working Placing'],
    ['waits when all are full', {}, [], { a: full, b: full }, '', 'troubled NotAvailable'],
    ['waits for a secret', {}, [], { missingSecret: () => 'not set' }, '', 'troubled SecretMissing'],
    ['fills no slot without custody', {}, [], census, '', 'troubled HostLost'],
    ['blocks only the unsettled slot', { replicas: 2 }, ['0 a unsettled'], {}, 'place 1 b', 'troubled Unsettled'],
    ['adopts what runs', {}, ['0 a unsettled running'], {}, 'adopt 0 a', 'resting Reconciled'],
    ['waits for a copy that is stopping', {}, ['0 a unloading stopping'], {}, '', 'working Stopping'],
    ['waits for a lost host', {}, running, { a: lost }, '', 'troubled HostLost'],
    ['with replace, goes elsewhere', replace, running, { a: lost }, 'place 0 b', 'working Placing'],
    ['and keeps the lost copy at first', replace, [...running, '0 b sent in-flight'], { a: lost }, '', 'working Placing'],
    ['until the new one runs', replace, [...running, '0 b placed running'], { a: lost }, 'unload 0 a', 'resting Reconciled'],
    ['scales down from the top', {}, [...running, '1 b placed running'], {}, 'unload 1 b', 'working Stopping'],
    ['stops when suspended', {}, running, { version: { suspended: true } }, 'unload 0 a', 'suspended Suspended'],
    ['stops when deleted', {}, running, { deleted: true }, 'unload 0 a', 'deleting Deleting'],
    ['leaves a drained node', {}, running, { a: drained }, 'unload 0 a', 'working Updating'],
    ['but with nowhere to go it stays, and serves', {}, running, { a: drained, b: full }, '', 'resting Reconciled'],
    ['updates one slot at a time', { replicas: 2 }, old, {}, 'unload 0 a', 'working Updating'],
    ['or as many as parallel', { replicas: 2, update: { parallel: 2 } }, old, {}, 'unload 0 a, unload 1 b', 'working Updating'],
    ['fetches an image first', { image: 'web' }, [old[0]], {}, 'fetch a', 'working Updating'],
    ['with start-first, places first', startFirst, [old[0]], {}, 'place 0 a', 'working Updating'],
    ['stops nothing without its arbiters', {}, [old[0]], noQuorum, '', 'troubled HostLost'],
  ])
})

describe('a system workload', () => {
  const both = ['a a placed running', 'b b placed running']
  const busy = { ...drained, load: { ...noLoad, instances: 2, system: 1 } }
  // biome-ignore format: a table
  table({ kind: 'system' }, [
    ['goes to every node', {}, [], {}, 'place a a, place b b', 'working Placing'],
    ['that matches', { selector: 'gpu' }, [], { b: { labels: { gpu: '1' } } }, 'place b b', 'working Placing'],
    ['says so if none does', { selector: 'gpu' }, [], {}, '', 'troubled NoMatch'],
    ['does not miss an offline node', {}, [both[0]], { b: lost }, '', 'resting Reconciled'],
    ['stays while a drain moves the others', {}, both, { b: busy }, '', 'resting Reconciled'],
    ['and goes last', {}, both, { b: drained }, 'unload b b', 'working Stopping'],
  ])
})

describe('a sweep', () => {
  const slots = (results: (object | undefined)[], more = {}) => ({
    results: { ...[0, 1, 2].map((at) => results[at]) },
    ...more,
  })
  const census = { obstacle: () => ({ type: 'census' }) }
  const stopped = exited(143, { exit: { reason: 'Stopped' } })
  // biome-ignore format: a table
  table({ kind: 'job', replicas: 3, parallel: 2 }, [
    ['starts as many as parallel allows', {}, [], slots([]), 'place 0 a, place 1 b', 'working Placing'],
    ['holds the rest back', {}, ['0 a placed running', '1 b placed running'], slots([]), '', 'working ParallelLimit'],
    ['counts a copy that is stopping, of whichever slot', {}, ['0 a placed running', '7 b unloading stopping'], slots([]), '', 'working ParallelLimit'],
    ['stops none when parallel is lowered', { parallel: 1 }, ['0 a placed running', '1 b placed running'], slots([]), '', 'working ParallelLimit'],
    ['is in trouble if none finds room', {}, [], slots([], { a: full, b: full }), '', 'troubled NotAvailable'],
    ['goes on at maxFailures', { maxFailures: 1 }, ['1 b placed running'], slots([exited(1)]), 'place 2 a', 'working Placing'],
    ['stops past it', { maxFailures: 0 }, ['1 b placed running'], slots([exited(1)]), 'unload 1 b', 'working Stopping'],
    ['and has then ended', { maxFailures: 0 }, [], slots([exited(1), stopped]), '', 'failed TooManyFailures'],
    ['but for a later owner only after a census', { maxFailures: 0 }, [], slots([exited(1)], census), '', 'working Census'],
    ['takes a stopped slot for no failure', { maxFailures: 1 }, [], slots([exited(1), stopped]), 'place 2 a', 'working Placing'],
  ])
})

describe('a job', () => {
  const slot = (result?: object, more = {}) => ({ results: { 0: result }, ...more })
  const forgotten = { obstacle: () => ({ type: 'forgotten-runner', node: 'x' }) }
  // biome-ignore format: a table
  table({ kind: 'job', retries: 1 }, [
    ['is placed', {}, [], slot(), 'place 0 a', 'working Placing'],
    ['is complete after a success', {}, [], slot(exited(0)), '', 'complete Completed'],
    ['is tried again after a failure', {}, [], slot(exited(1)), 'place 0 a try 2', 'working Placing'],
    ['once its pause is over', {}, [], slot(exited(1), { retryInMs: () => 100 }), '', 'working Retrying'],
    ['fails with its last try', {}, [], slot(exited(1, { try: 2 })), '', 'failed ExitCode'],
    ['runs on through an update and a drain', {}, ['0 a placed running old'], slot(undefined, { a: drained }), '', 'resting Reconciled'],
    ['stops the last round before the next', {}, ['0 a placed running'], slot(undefined, { version: { restarts: 1 } }), 'unload 0 a', 'resting Reconciled'],
    ['is not cancelled until its copy is gone', {}, ['0 a placed running'], slot(undefined, { version: { cancelled: true } }), 'unload 0 a', 'working Stopping'],
    ['and then has failed', {}, [], slot(undefined, { version: { cancelled: true } }), '', 'failed Cancelled'],
    ['waits if a forgotten node may have run it', {}, [], slot(undefined, forgotten), '', 'troubled HostLost'],
  ])
})

describe('a schedule', () => {
  const forgotten = (slot) => (slot === '1000' ? { type: 'forgotten-runner', node: 'x' } : undefined)
  // biome-ignore format: a table
  table({ kind: 'job', schedule: '* * * * *' }, [
    ['runs a due time', {}, [], { results: { 1000: exited(1), 2000: undefined } }, 'place 2000 a', 'working Placing'],
    ['is never complete', {}, [], { results: { 1000: exited(0) } }, '', 'resting Reconciled'],
    ['keeps a run that is past its history', {}, ['500 a placed running'], {}, '', 'resting Reconciled'],
    ['gives up only the run that a forgotten node may have had', {}, [], { results: { 1000: undefined, 2000: undefined }, obstacle: forgotten }, 'place 2000 a', 'working Placing'],
    ['drops a run that has not begun for a later one', {}, ['2000 a placed running'], { results: { 1000: undefined, 2000: undefined } }, '', 'resting Reconciled'],
    ['runs both with overlap: allow', { overlap: 'allow' }, ['2000 b placed running'], { results: { 1000: undefined, 2000: undefined } }, 'place 1000 a', 'working Placing'],
    ['is suspended by cancel', {}, [], { version: { cancelled: true } }, '', 'suspended Suspended'],
  ])
})

test('a job lets unplanned work of a higher priority, or older work of its own, go first; a service waits for none', () => {
  const at = (time: number, spec: object) => workloadOf({ kind: 'job', ...spec }, { origin: { time } })
  const others = { older: at(1, {}), newer: at(9, {}), urgent: at(9, { priority: 1 }), idle: at(1, { priority: -1 }) }
  const unplanned = Object.entries(others).map(([uid, workload]) => ({ uid, rank: rankOf(workload) }))
  expect(goFirst(at(5, {}), unplanned).map(({ uid }) => uid)).toEqual(['older', 'urgent'])
  expect(goFirst(at(5, { kind: 'service' }), unplanned)).toEqual([])
})

describe('a slot that finds no node', () => {
  const messageOf = (spec: object, copies: string[], given = {}) =>
    plan(situationOf(spec, copies, given)).slots[0].remark.message
  const large = { facts: { labels: {}, paths: [], runtimes: ['process'], capacity: { cpu: 4000 } } }
  const small = (node: string) => `${node}: it has 1 cpu in all, and 2 is needed`
  const never = (why: string) =>
    `slot 0: it can never fit, since no matching node is large enough (${why}). Ask for less, or add capacity`
  // biome-ignore format: a table
  test.for<[string, object, object, string]>([
    ['is told if every node is too small', {}, { a: full }, never(`${small('a')}; ${small('b')}`)],
    ['also if a large one does not match', { selector: 'x' }, { a: { labels: { x: '1' } }, b: large }, never(small('a'))],
    ['but not if a large one is busy', {}, { b: { ...large, load: { ...noLoad, used: { cpu: 3000 } } } }, `slot 0: no node will do (b: it has 1 cpu free, and 2 is needed; ${small('a')})`],
    ['or away', {}, { b: { ...large, ...lost } }, `slot 0: no node will do (b: it is offline; ${small('a')})`],
  ])('%s', ([, spec, given, message]) => {
    expect(messageOf({ resources: { cpu: 2 }, ...spec }, [], given)).toBe(message)
  })

  test('is not asked whether it meant "cpu" by "gpu"', () => {
    expect(messageOf({ resources: { gpu: 1 } }, [])).toMatch(/no node has the resource "gpu"$/)
  })
})
