import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdtempSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cgroups, limitFiles, removeGroups } from '../../src/supervisor/cgroups/groups.ts'
import { planCgroups } from '../../src/supervisor/cgroups/plan.ts'
import { isOurs } from '../../src/supervisor/processes.ts'
import { readText } from '../../src/system/files.ts'
import { needRoot } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { sh, testNode, until } from './node.ts'

test('a run that passes its memory limit is named as out of memory, and one that is killed is not', async (context) => {
  needRoot(context)
  const node = testNode()
  const limits = { memoryBytes: 20 * 1024 * 1024 }
  const hog = sh('head -c 200000000 /dev/zero | tail')
  expect((await node.run(launchOf(hog, limits))).exit).toMatchObject({ reason: 'OutOfMemory', code: 137 })
  expect((await node.run(launchOf(sh('kill -9 $$'), limits))).exit).toEqual({
    reason: 'Exited',
    code: 137,
    signal: 'SIGKILL',
  })
})

test("a run is in its groups from the start, beneath the supervisor's, and is held to its cpu", async (context) => {
  needRoot(context)
  const node = testNode()
  const launch = launchOf(sh('cat /proc/self/cgroup; while :; do :; done'), { cpuMillis: 20, memoryBytes: 2 ** 26 })
  const lines = await node.started(launch)
  const { mark, groups } = node.record(launch.id).live.trace
  const joined = lines.filter((line) => line.endsWith(`/${mark}`))
  expect(joined).toHaveLength(groups.length)
  for (const line of joined)
    expect(readText(`/proc/${node.supervisors()[0]}/cgroup`)).toContain(line.slice(0, -mark.length - 1))
  await until(() => groups.some((group: string) => /nr_throttled [1-9]/.test(readText(join(group, 'cpu.stat')) ?? '')))
  await node.runtime.stop(launch)
  await node.runtime.wait(launch)
  expect(groups.filter(existsSync)).toEqual([])
})

test("in v1, a run may ask for more cpu than the daemon's own group has", (context) => {
  needRoot(context)
  const { cpu } = planCgroups(() => true)
  if (cpu?.version !== 1) return context.skip('this machine has no cgroup v1 for cpu')
  const path = mkdtempSync(join(cpu.path, 'berth-test-'))
  onTestFinished(() => void removeGroups([path]))
  writeFileSync(join(path, 'cpu.cfs_quota_us'), '10000')
  const cgroups = new Cgroups({ cpu: { version: 1, path }, vacate: false })
  const quotas = [50, 500].map((cpuMillis) => {
    cgroups.create(`run-${cpuMillis}`, { cpuMillis })
    return Number(readText(join(path, `run-${cpuMillis}/cpu.cfs_quota_us`)))
  })
  expect(quotas).toEqual([5000, -1])
})

test('limits are written in the units of each version', () => {
  const written = (...args: Parameters<typeof limitFiles>) =>
    limitFiles(...args).map(({ name, value }) => `${name}=${value}`)
  expect(written('cpu', 2, 1500)).toEqual(['cpu.max=150000 100000'])
  expect(written('cpu', 2, 1)).toEqual(['cpu.max=1000 1000000'])
  expect(written('cpu', 1, 500)).toEqual(['cpu.cfs_period_us=100000', 'cpu.cfs_quota_us=50000'])
  expect(written('memory', 2, 4096)).toEqual(['memory.max=4096', 'memory.swap.max=0'])
})

/** The plan on a v2 machine for process 10 in `own`, given the processes of each group. */
function planV2(own: string, residents: Record<string, string>, writable = true) {
  const files: Record<string, string> = {
    '/proc/self/cgroup': `0::${own}\n`,
    '/proc/self/mountinfo': '30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n',
  }
  for (const [group, pids] of Object.entries(residents)) {
    files[join('/cg', group, 'cgroup.procs')] = pids
    files[join('/cg', group, 'cgroup.controllers')] = 'cpu io memory pids\n'
    if (group !== '/') files[join('/cg', group, 'cgroup.type')] = 'domain\n'
  }
  const { tree, cpu, memory, vacate } = planCgroups((pid) => pid === 10, {
    read: (path) => files[path],
    writable: () => writable,
  })
  expect(cpu).toEqual(memory)
  return { tree: tree?.path, limits: memory?.path, vacate }
}

test('in v2, limits are set only where no other process would have to move', () => {
  const plan = (tree?: string, limits?: string, vacate = false) => ({ tree, limits, vacate })
  expect(planV2('/', { '/': '1\n10\n' })).toEqual(plan('/cg', '/cg'))
  expect(planV2('/b.service/berth-daemon', { '/b.service': '' })).toEqual(plan('/cg/b.service', '/cg/b.service'))
  expect(planV2('/b.scope', { '/b.scope': '10\n' })).toEqual(plan('/cg/b.scope', '/cg/b.scope', true))
  expect(planV2('/login.scope', { '/login.scope': '9\n10\n' })).toEqual(plan('/cg/login.scope'))
  expect(planV2('/b.service', { '/b.service': '10\n' })).toEqual(plan('/cg/b.service'))
  expect(planV2('/b.scope', { '/b.scope': '10\n' }, false)).toEqual(plan())
})

test('in v1, a group is found where a container mounts only its own part of a joint hierarchy', () => {
  const files: Record<string, string> = {
    '/proc/self/cgroup': '3:cpu,cpuacct:/a\\x2dbox/inner\n2:cpuset:/\n',
    '/proc/self/mountinfo':
      '31 24 0:27 / /cg/set rw - cgroup cgroup rw,cpuset\n32 24 0:28 /a\\134x2dbox /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n',
  }
  expect(planCgroups(() => true, { read: (path) => files[path], writable: () => true })).toEqual({
    cpu: { version: 1, path: '/cg/cpu/inner' },
    cpuacct: { version: 1, path: '/cg/cpu/inner' },
    vacate: false,
  })
})

test("the daemon's tools and any supervisor count as our processes, and a stranger does not", async () => {
  const started = async (...args: string[]) => {
    const child = spawn('sh', ['-c', 'echo; read line', ...args])
    onTestFinished(() => void child.kill())
    await once(child.stdout, 'data')
    return child.pid as number
  }
  const [first, second] = [await started(), await started()]
  const supervisor = await started('/opt/berth/dist/supervisor/main.js', '/var/lib/berth')
  expect([process.pid, first, process.ppid].map((pid) => isOurs(pid, process.pid))).toEqual([true, true, false])
  expect([supervisor, second].map((pid) => isOurs(pid, first))).toEqual([true, false])
})
