import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { OomWatch } from '../../src/supervisor/cgroups/oom-watcher.ts'
import { Scope } from '../../src/supervisor/scope.ts'
import { placementOf } from '../../src/system/systemd.ts'
import { launchOf } from '../contract/runtime.ts'
import { scratch } from '../operate/tools.ts'
import { sh, supervisorProgram, testNode } from './node.ts'

// What takes a live systemd is in test/vm.

const manager = '/user.slice/user-1000.slice/user@1000.service'

test.each([
  ['0::/system.slice/berth.service\n', { service: 'berth.service', slice: 'system.slice' }],
  ['0::/system.slice/berth.service/berth-daemon\n', { service: 'berth.service', slice: 'system.slice' }],
  [`0::${manager}/app.slice/b.service\n`, { service: 'b.service', slice: 'app.slice', userManager: manager }],
  [`0::${manager}/app.slice/app-berth.slice/berth-supervisor-1.scope/berth-daemon\n`, { userManager: manager }],
  ['0::/user.slice/user-1000.slice/session-3.scope\n', {}],
  [
    '4:memory:/other.service\n1:name=systemd:/system.slice/berth.service\n0::/\n',
    { service: 'berth.service', slice: 'system.slice' },
  ],
  ['0::/\n', {}],
])('the place of %j in the tree of units', (cgroups, placement) => {
  expect(placementOf(cgroups)).toEqual(placement)
})

test("a user's scope has only the limits that the user's manager was given", () => {
  const read = (path: string) => (path === `/sys/fs/cgroup${manager}/cgroup.controllers` ? 'memory pids\n' : 'cpu')
  const plan = new Scope({ userManager: manager }, 249).plan({ vacate: false }, read)
  expect([plan.tree, plan.memory, plan.cpu].map(Boolean)).toEqual([true, true, false])
})

test.each([
  [253, false],
  [254, true],
])('systemd %i is told to leave a $ in a path alone only if it knows how', (version, told) => {
  expect(new Scope({}, version).wrapper().includes('--expand-environment=no')).toBe(told)
})

test('when its scope is stopped, a run gets one SIGTERM, from the supervisor', async () => {
  const node = testNode()
  const supervisor = spawn(process.execPath, [supervisorProgram, node.dir, '--in-scope'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  await once(supervisor.stdout, 'data')
  const launch = launchOf(sh('trap "echo term; end=1" TERM; echo $$; until [ "$end" ]; do sleep 0.05; done; sleep 0.2'))
  const [pid] = await node.started(launch)
  process.kill(Number(pid), 'SIGURG')
  supervisor.kill('SIGURG')
  expect(await node.runtime.wait(launch)).toMatchObject({ interrupted: true, code: 0 })
  expect((await node.output(launch.id)).stdout).toBe(`${pid}\nterm\n`)
})

test.each([
  { what: 'its cgroup counted it', own: 1, whileRunning: true, code: 1, blamed: true },
  { what: 'its cgroup went before it could be read', own: 1, whileRunning: false, code: 137, blamed: true },
  { what: 'its cgroup denied it', own: 0, whileRunning: true, code: 137, blamed: false },
  { what: 'it exited by itself just then', own: 0, whileRunning: false, code: 1, blamed: false },
])('a kill for memory is laid to a container ($blamed) if $what', ({ own, whileRunning, code, blamed }) => {
  let kills = 4
  const watch = new OomWatch(() => `pgfault 9\noom_kill ${kills}\n`)
  watch.group = join(scratch(), 'container')
  mkdirSync(watch.group)
  expect(watch.explains(137)).toBe(false)
  kills++
  writeFileSync(join(watch.group, 'memory.events'), `oom ${own}\noom_kill ${own}\n`)
  if (whileRunning) watch.check(kills)
  rmSync(watch.group, { recursive: true })
  expect(watch.explains(code)).toBe(blamed)
})
