import fc from 'fast-check'
import { expect, test } from 'vitest'
import * as z from 'zod'
import { check } from '../../src/model/document/check.ts'
import { readNodeFile, readWorkloads } from '../../src/model/document/read.ts'
import { specShape } from '../../src/model/spec.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { refusal, seeded, unfit } from './refusal.ts'

const least = { name: 'web', command: 'serve' }
const job = { kind: 'job' }

test('a name and a command are enough', () => {
  expect(parseSpec(least)).toEqual({
    ...least,
    kind: 'service',
    replicas: 1,
    update: { parallel: 1, order: 'stop-first', deadline: '5m', rollback: true },
    stopGrace: '10s',
    onLost: 'wait',
    lostAfter: '10s',
  })
  expect(parseSpec({ ...least, kind: 'system' })).not.toHaveProperty('replicas')
})

test.each(
  [
    [{ command: undefined }, 'the workload needs a "command" or an "image"'],
    [{ name: undefined }, 'name is missing'],
    [{ command: [] }, 'command cannot be empty'],
    [{ command: [''] }, 'command must start with a program'],
    [{ command: ['sleep', 5] }, 'command[1] must be text, not 5. If it is meant as text, put it in quotes'],
    [{ command: true }, 'command must be text or a list, not true'],
    [{ replicas: 1.5 }, 'replicas must be a whole number, not 1.5'],
    [{ replicas: '1.5' }, 'replicas must be a whole number, not 1.5'],
    [{ replicas: '' }, 'replicas must be a number, not ""'],
    [{ replicas: '3 ' }, 'replicas must be a number, not "3 "'],
    [{ ports: { a: '70000' } }, 'ports.a must be at most 65535'],
    [{ replicas: 10_001 }, 'replicas must be at most 10000'],
    [{ ...job, keepFor: '7' }, 'keepFor "7" has no unit. Did you mean 7d?'],
    [{ stopGrace: 5 }, 'stopGrace 5 has no unit. Did you mean 5s?'],
    [{ env: { 'A=B': 'x' } }, 'env.A=B is not a valid key: it cannot hold "=" or "*"'],
    [{ secrets: { 'A*': 'x' } }, 'secrets.A* is not a valid key: it cannot hold "=" or "*"'],
    [{ env: { '': 'x' } }, 'env."" is not a valid key: it cannot be empty'],
    [{ env: { 'A\nB': 'x' } }, 'is not a valid key: it holds a control character or an invisible one'],
    [{ env: { 'A\u200b': 'x' } }, 'is not a valid key: it holds a control character or an invisible one'],
    [{ env: { A: 'x\0' } }, 'env.A cannot hold a NUL'],
    [{ env: { A: '\ud800' } }, 'env.A holds half of a Unicode character'],
    [{ env: JSON.parse('{"__proto__": "x"}') }, 'env.__proto__ cannot be a key'],
    [{ env: { BERTH_NODE: 'x' } }, 'env.BERTH_NODE starts with BERTH_'],
    [{ env: { A: 'x' }, secrets: { A: 'a' } }, 'secrets.A is in "env" too'],
    [{ env: { A: 'x'.repeat(300_000) } }, 'the workload is larger than 256 KiB'],
    [{ command: Array(1e6).fill(0) }, 'the workload holds more than 32768 values'],
    [{ ports: { a: 70_000 } }, 'ports.a must be at most 65535'],
    [
      { ports: { a: '80:80' } },
      'ports.a must be auto, a number or a rising range such as 8000-8010. For two ports, write a mapping',
    ],
    [{ ports: { a: '90-80' } }, 'ports.a must be auto, a number or a rising range'],
    [
      { image: 'a', ports: { a: { port: '80-82', to: '90-91' } } },
      'ports.a.to must be as many ports as "port", which is 3',
    ],
    [{ ports: { a: '1000-2000' } }, 'ports can hold at most 1000 ports'],
    [{ ports: { a: '80-90', b: 85 } }, 'ports.b repeats port 85'],
    [{ user: 'root' }, 'user is for containers'],
    [{ image: 'a', sysctls: { 'net.a': '1,kernel.b=2' } }, 'must be letters, digits'],
    [{ image: 'a', devices: [{ from: '/dev/a', to: '/a,/dev/sda' }] }, 'cannot hold a colon, a comma or a quote'],
    [{ ports: { a: { port: 'atuo' } } }, 'ports.a.port must be auto or a number, not "atuo". Did you mean auto?'],
    [{ ports: { a: 80, b: 80 } }, 'ports.b repeats port 80'],
    [{ ports: { a: { to: 80 } } }, 'ports.a.to is for containers'],
    [{ ports: { 'a-b': 1, 'a.b': 2 } }, 'ports.a.b would set the same variable'],
    [{ health: {} }, 'health needs exactly one of'],
    [{ health: { http: '/' } }, 'health needs "port"'],
    [{ ...job, health: { command: 'x' } }, 'health is for services'],
    [{ resources: { cpus: 2 } }, 'resources.cpus is not a resource. Did you mean "cpu"?'],
    [{ resources: { memroy: '1Gi' } }, 'resources.memroy is not a resource. Did you mean "memory"?'],
    [{ resources: { constructor: 1 } }, 'resources.constructor is not cpu, memory or'],
    [{ resources: { memory: 512 } }, 'resources.memory "512" is only 512 bytes'],
    [{ volumes: { data: '/data' } }, 'volumes stay on one machine'],
    [{ mounts: [{ from: '/a/../b', to: '/b' }] }, 'mounts[0].from must be an absolute path'],
    [{ retries: 1 }, 'retries is for jobs only'],
    [{ ...job, overlap: 'skip' }, 'overlap needs a "schedule"'],
    [{ ...job, schedule: '@daily', replicas: 2 }, 'replicas does not go with "schedule"'],
    [{ ...job, schedule: '* 2 25-31 3 +0', timezone: 'Europe/Berlin' }, 'schedule "* 2 25-31 3 +0" never comes'],
    [{ ...job, keepFor: '1s' }, 'keepFor "1s" is too short: the least is 30s'],
    [{ kind: 'system', replicas: 2 }, 'replicas does not go with "kind: system"'],
    [{ update: { order: 'start-first' } }, 'update.order start-first runs two copies'],
    [{ ...job, onLost: 'fence' }, 'onLost fence is not for jobs'],
    [{ kind: 'system', onLost: 'fence' }, 'onLost fence is not for "kind: system"'],
    [{ onLost: 'fence', lostAfter: '1s' }, 'lostAfter must be at least 2s'],
  ].map(([fields, message]) => [message, fields]),
)('one error: %s', (message, fields) => {
  expect(refusal(() => parseSpec({ ...least, ...fields }))?.split('\n')).toEqual([expect.stringContaining(message)])
})

test.each([null, undefined, 5, 'web', []])('%j is not a workload', (input) => {
  expect(refusal(() => parseSpec(input))).toMatch(/^the workload .*a mapping/)
})

test('whatever the fields hold, a spec is refused in plain words or reads back as the same bytes', () => {
  const inner = fc.constantFrom(
    'port',
    'to',
    'http',
    'tcp',
    'every',
    'cpu',
    'memory',
    'order',
    'stages',
    'from',
    'a',
    '__proto__',
  )
  const plain = fc.oneof(
    fc.constantFrom('job', 'system', 'auto', '5m', '/a', 'a:b', '@daily', 1, 80, true, null),
    fc.jsonValue({ maxDepth: 1 }),
  )
  const nested = (value) =>
    fc.oneof(value, fc.array(value, { maxLength: 2 }), fc.dictionary(inner, value, { maxKeys: 2 }))
  const fields = fc.dictionary(fc.constantFrom(...Object.keys(specShape.shape)), nested(nested(plain)), {
    minKeys: 1,
    maxKeys: 2,
  })
  let accepted = 0
  fc.assert(
    fc.property(fields, (more) => {
      const input = { ...least, ...more }
      const message = refusal(() => parseSpec(input))
      if (message !== undefined) return void expect(message).not.toMatch(unfit)
      accepted++
      const json = JSON.stringify(parseSpec(input))
      expect(JSON.stringify(parseSpec(JSON.parse(json)))).toBe(json)
    }),
    { ...seeded, numRuns: 5000 },
  )
  expect(accepted).toBeGreaterThan(50)
})

test('a quoted number is that number wherever one is wanted, and stays text elsewhere', () => {
  const fields = (number: (value: number) => unknown) => ({
    ...least,
    ...job,
    replicas: number(3),
    image: 'app',
    ports: { a: number(8080), b: { port: number(81), to: number(80) } },
    resources: { cpu: number(0.5), memory: number(2 ** 30), gpu: number(1) },
    update: { parallel: number(2) },
    retries: number(0),
    priority: number(-5),
    env: { PORT: '8080' },
  })
  const plain = JSON.stringify(parseSpec(fields(Number)))
  expect(JSON.stringify(parseSpec(fields(String)))).toBe(plain)
  expect(JSON.stringify(readWorkloads(Buffer.from(JSON.stringify(fields(String))), 'a.yaml')[0])).toBe(plain)
  expect(JSON.parse(plain).env).toEqual({ PORT: '8080' })
  expect(readNodeFile(Buffer.from('capacity: { cpu: "4" }'), 'node.yaml').capacity).toEqual({ cpu: 4 })
})

test('any printable name without "=" or "*" names a variable', () => {
  const env = { 'discovery.type': 'a', '1st': 'b', 'two words': 'c', '$(id)': 'd', größe: 'e' }
  expect(parseSpec({ ...least, env, secrets: { 'db.password': 'db' } }).env).toEqual(env)
})

test.each([
  [{}, 'is missing. Add it, as scale or cancel'],
  [{ do: 'scal' }, 'must be scale or cancel, not "scal". Did you mean scale?'],
])('the key that picks a kind of mapping is named by its own value: %j', (input, message) => {
  const kinds = z.discriminatedUnion('do', [
    z.object({ do: z.literal('scale') }),
    z.object({ do: z.literal('cancel') }),
  ])
  expect(check(kinds, input)).toMatchObject({ problems: [{ path: ['do'], message }] })
})
