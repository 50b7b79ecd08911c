import { expect, test } from 'vitest'
import { sampleOf } from '../../src/host/usage-meter.ts'
import { containerGroups, countersOf, machineTicks } from '../../src/supervisor/cgroups/counters.ts'
import { cgroupMounts } from '../../src/supervisor/cgroups/mounts.ts'

const id = 'c0ffee'.padEnd(64, '1')
const outer = 'beef'.padEnd(64, '2')
const v2 = cgroupMounts('30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n')
const v1 = cgroupMounts(
  '31 24 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n32 24 0:28 / /cg/memory rw - cgroup cgroup rw,memory\n',
)
const from = (files: Record<string, string>) => (path: string) => files[path]

test('v2 gives CPU time, and memory without its inactive files', () => {
  const read = from({
    '/g/cpu.stat': 'usage_usec 1500\nuser_usec 1000\n',
    '/g/memory.current': '9000\n',
    '/g/memory.stat': 'anon 5000\nactive_file 1000\ninactive_file 3000\n',
  })
  expect(countersOf(['/g'], read)).toEqual({ cpuMicros: 1500, memoryBytes: 6000 })
})

test('v1 gives the same from a group for each, and counts the groups below', () => {
  const read = from({
    '/cpu/cpu.stat': 'nr_periods 4\nnr_throttled 2\n',
    '/acct/cpuacct.usage': '1500000\n',
    '/memory/memory.usage_in_bytes': '9000\n',
    '/memory/memory.stat': 'inactive_file 1\ntotal_inactive_file 3000\n',
  })
  expect(countersOf(['/pids', '/cpu', '/memory', '/acct'], read)).toEqual({ cpuMicros: 1500, memoryBytes: 6000 })
  expect(countersOf(['/pids', '/cpu'], read)).toEqual({ cpuMicros: undefined, memoryBytes: undefined })
})

test.each([
  ['Docker under systemd', v2, `0::/system.slice/docker-${id}.scope`, [`/cg/system.slice/docker-${id}.scope`]],
  ['podman with crun', v2, `0::/machine.slice/libpod-${id}.scope/container`, [`/cg/machine.slice/libpod-${id}.scope`]],
  [
    'v1',
    v1,
    `4:memory:/docker/${id}\n2:cpu,cpuacct:/docker/${id}`,
    [`/cg/cpu/docker/${id}`, `/cg/memory/docker/${id}`],
  ],
  ['a container within ours', v2, `0::/docker/${outer}/libpod-${id}`, [`/cg/docker/${outer}/libpod-${id}`]],
  ['no group of its own', v2, '0::/user.slice/session-3.scope', []],
  ['only the group of the container that we are in', v2, `0::/docker/${outer}/other`, []],
  ['a group outside our namespace', v2, `0::/../../docker-${id}.scope`, []],
])("a container's groups: %s", (_, mounts, its, expected) => {
  expect(containerGroups(mounts, `${its}\n`, `0::/docker/${outer}/berth-daemon\n`)).toEqual(expected)
})

test('a machine is busy for the time that it is not idle, waiting or stolen from', () => {
  const stat = 'cpu  10 1 5 70 4 2 3 5 9 0\ncpu0 5 1 2 35 2 1 1 2 9 0\ncpu1 5 0 3 35 2 1 2 3 0 0\nintr 7\n'
  expect(machineTicks(stat)).toEqual({ allTicks: 100, busyTicks: 21, cores: 2 })
  expect(machineTicks(undefined)).toBeUndefined()
})

function reading(atMs: number, instances: Record<string, [attempt: number, counters?: object]>) {
  const entries = Object.entries(instances).map(([id, [attempt, counters]]) => {
    const instance = { id, workload: id, slot: 0, attempt, needs: { resources: { cpu: 100 } } }
    return [id, { instance, atMs, counters }]
  })
  return { atMs, machine: {}, instances: new Map(entries) }
}
const counted = (cpuMicros: number) => ({ cpuMicros, memoryBytes: 10 })

test('no rate is made across a restart, and what does not run adds nothing to its host', () => {
  const before = reading(0, { steady: [0, counted(1e6)], restarted: [0, counted(9e6)], down: [0, counted(1)] })
  const now = reading(2000, {
    steady: [0, counted(2e6)],
    restarted: [1, counted(5)],
    down: [1],
    fresh: [0, counted(5)],
  })
  const { instances, ...totals } = sampleOf(before, now)
  expect(instances.map(({ cpu }) => cpu)).toEqual([
    500,
    'it has only just started',
    'it is not running',
    'it has only just started',
  ])
  expect(totals).toMatchObject({ count: 4, cpu: 500, memory: 30, reserved: { cpu: 400, memory: 0 } })
})

test('one instance that cannot be measured makes that total of its host unknown, and no other', () => {
  const at = (ms: number) => reading(ms, { a: [0, counted(ms)], b: [0, { cpuMicros: 0, memoryBytes: 'no cgroup' }] })
  expect(sampleOf(at(0), at(1000))).toMatchObject({
    cpu: 1,
    memory: '1 of its instances cannot be measured: no cgroup',
  })
})
