import { execFileSync } from 'node:child_process'
import {
  chmodSync,
  chownSync,
  copyFileSync,
  cpSync,
  mkdirSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { userInfo } from 'node:os'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { argvOf } from '../../src/model/template.ts'
import { inKeepingShell, throughShell } from '../../src/supervisor/process/variables.ts'
import { needRoot, tempFolder } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { dist, oddVariables, parseEnv, sh, testNode } from './node.ts'

const processesOnly = { allow: { runtimes: ['process'] } }
const ofShells = { IFS: ':', PWD: '/elsewhere', OPTIND: 'x', PPID: 'x', SHLVL: 'x', _: 'x', SHELLOPTS: 'xtrace' }
const awkward = { A: '007', EMPTY: '', LINES: 'a\n"b" $c\n', ...ofShells, ...oddVariables, ' lead': 'x' }
const user = process.getuid?.() === 0 ? 'nobody' : userInfo().username
const login = { USER: user, LOGNAME: user, SHELL: expect.stringMatching(/sh$/), LANG: 'C.UTF-8' }

/** A node that allows mounts from `from`, with an empty folder `to`. */
function mountable() {
  const root = tempFolder()
  const [from, to] = [join(root, 'from'), join(root, "t'o")]
  for (const path of [from, to]) mkdirSync(path)
  for (const path of [root, from]) chmodSync(path, 0o777)
  writeFileSync(join(from, 'f'), 'mounted\n', { mode: 0o644 })
  return { from, to, node: testNode({ nodeFile: { allow: { paths: [from] } } }) }
}

test("an instance gets its variables as typed, and none of the daemon's", async () => {
  const node = testNode()
  const launch = launchOf(['env', '-0'], { env: awkward })
  const { BERTH_RUN: _, ...env } = parseEnv((await node.run(launch)).stdout)
  expect(env).toEqual({
    ...login,
    ...launch.env,
    HOME: node.runtime.workDir(launch.id),
    PATH: expect.stringContaining('/usr/bin'),
  })
})

test('a string command and a probe pass on variables that dash would drop, and see no alias', async () => {
  const node = testNode()
  const launch = launchOf(argvOf('env -0 | cat'), { env: oddVariables })
  const { stdout, stderr } = await node.run(launch)
  expect(parseEnv(stdout)).toMatchObject(oddVariables)
  expect([stderr, /BERTH_(ALIAS|SHELL|GATE|ENV)/.test(stdout)]).toEqual(['', false])
  const probe = (argv: string[]) => node.runtime.probe({ kind: 'command', launch, argv }, 30_000)
  expect(await probe(argvOf('[ "$(printenv discovery.type)" = single-node ]'))).toBeUndefined()
  expect(await probe(['printenv', 'discovery.type'])).toBeUndefined()
  expect(await probe(['printenv', 'discovery.other'])).toContain('code 1')
})

test('with such variables, a program with "=" in its path runs, and no value is on a command line', async () => {
  const node = testNode()
  const program = join(node.base, 'a=b')
  symlinkSync('/bin/echo', program)
  expect((await node.run(launchOf([program, 'ran'], { env: oddVariables }))).stdout).toBe('ran\n')
  const given = { argv: argvOf('true; true'), env: { 'db.password': 'hunter2' } }
  expect([inKeepingShell(given).argv, throughShell(given).argv].join()).not.toMatch(/hunter2|password/)
})

test('text is UTF-8 and SHELL runs commands, unless the workload says otherwise', async () => {
  const node = testNode()
  const script = 'printf é | wc -m; "$SHELL" -c "echo $USER"'
  expect((await node.run(launchOf(sh(script)))).stdout).toBe(`1\n${user}\n`)
  expect((await node.run(launchOf(sh(script), { env: { LANG: 'C', USER: 'ada' } }))).stdout).toBe('2\nada\n')
})

test('an instance has only its three descriptors, and can open /dev/stderr', async () => {
  const { stdout, stderr } = await testNode().run(launchOf(sh('ls /proc/$$/fd; echo oops >/dev/stderr; cat')))
  expect({ stdout, stderr }).toEqual({ stdout: '0\n1\n2\n', stderr: 'oops\n' })
})

test("a hook runs as the daemon's user in the folder of the node file", async () => {
  const node = testNode()
  writeFileSync(join(node.base, 'hook.sh'), '#!/bin/sh\nid -u; echo $USER\n', { mode: 0o700 })
  expect((await node.run(launchOf(['./hook.sh'], { hook: true }))).stdout).toBe(
    `${process.getuid?.()}\n${userInfo().username}\n`,
  )
})

test("root's workloads have one group, reach their folders, and cannot read the supervisor's", async (context) => {
  needRoot(context)
  const node = testNode({ nodeFile: processesOnly })
  await node.run(launchOf(['echo']))
  const script = `id -u; id -G; touch "$HOME/a" "$BERTH_VOLUME_DATA/b" && echo wrote
    for name in supervisor supervisor/control.sock supervisor/runs output work volumes; do
      [ -r "${node.dir}/$name" ] || [ -w "${node.dir}/$name" ] && echo "open: $name"
    done`
  const { uid, gid } = node.runtime.workloadUser() ?? expect.unreachable()
  expect(uid).not.toBe(0)
  expect((await node.run(launchOf(sh(script), { volumes: { data: '/data' } }))).stdout).toBe(`${uid}\n${gid}\nwrote\n`)
  expect(await node.runtime.abilities()).toEqual({ runtimes: ['process'], warnings: [] })
})

test('a user that does not exist is refused by name', (context) => {
  needRoot(context)
  const nodeFile = { user: 'nobody' }
  const node = testNode({ nodeFile })
  nodeFile.user = 'no-such-user'
  expect(node.connect).toThrow('There is no user "no-such-user"')
})

test('beneath a folder that its user cannot pass, a workload still has its folder and volumes', async (context) => {
  needRoot(context)
  const node = testNode({ nodeFile: processesOnly })
  chmodSync(node.base, 0o700)
  writeFileSync(join(node.base, 'private'), '', { mode: 0o644 })
  expect((await node.run(launchOf(sh('echo plain >f; cat f')))).stdout).toBe('plain\n')
  const script = `echo full >"$HOME/f"; cp f "$BERTH_VOLUME_DATA"; cat "$BERTH_VOLUME_DATA/f"; ls ${node.base} ../../..`
  const { stdout } = await node.run(launchOf(sh(script), { volumes: { data: '/data' } }))
  expect(stdout).toMatch(/^full\n/)
  expect(stdout).not.toContain('private')
  expect(readdirSync(join(node.dir, 'volumes/data'))).toEqual(['f'])
  expect((await node.runtime.abilities()).warnings).toEqual([expect.stringContaining(node.base)])
})

test.for([true, false])('a process sees a mount that nothing else does (readOnly: %s)', async (readOnly, context) => {
  needRoot(context)
  const { from, to, node } = mountable()
  const launch = launchOf([...sh('cat "$0/f"; id -u; id -G; touch "$0/new"'), to], { mounts: [{ from, to, readOnly }] })
  const { uid, gid } = node.runtime.workloadUser() ?? expect.unreachable()
  expect((await node.run(launch)).stdout).toBe(`mounted\n${uid}\n${gid}\n`)
  expect(readdirSync(from).includes('new')).toBe(!readOnly)
  expect(readdirSync(to)).toEqual([])
})

test("a workload's variables reach it, and not the tools that mount for it as root", async (context) => {
  needRoot(context)
  const { from, to, node } = mountable()
  const env = { ...awkward, PATH: '/nowhere', LD_PRELOAD: '/no-such-library.so' }
  const launch = launchOf(['/usr/bin/env', '-0'], { env, mounts: [{ from, to, readOnly: true }] })
  const { stdout, stderr } = await node.run(launch)
  expect(parseEnv(stdout)).toEqual({ ...login, ...launch.env, HOME: node.runtime.workDir(launch.id) })
  expect(stderr.match(/no-such-library/g)).toHaveLength(1)
})

test('a mount that cannot be made, or that leads out of allow.paths, fails the start', async (context) => {
  needRoot(context)
  const { from, to, node } = mountable()
  symlinkSync(node.dir, join(from, 'link'))
  for (const [mount, message] of [
    [{ from: join(from, 'link'), to }, /outside this node's allow.paths/],
    [{ from: join(from, 'absent'), to }, /absent does not exist/],
    [{ from, to: join(to, 'absent') }, /Create it/],
    [{ from: join(from, 'f'), to }, /mount/],
  ] as const) {
    const { exit } = await node.run(launchOf(['true'], { mounts: [{ ...mount, readOnly: false }] }))
    expect(exit).toMatchObject({ reason: 'StartFailed', message: expect.stringMatching(message) })
  }
})

test('a device is usable by the workload that was granted it, and by no other', async (context) => {
  needRoot(context)
  const node = testNode()
  const device = join(node.base, 'zero')
  execFileSync('mknod', ['-m', '600', device, 'c', '1', '5'])
  const argv = sh(`echo >${device} && head -c 2 ${device}`)
  expect(await node.run(launchOf(argv, { devicePaths: [device] }))).toMatchObject({ stdout: '\0\0', stderr: '' })
  expect((await node.run(launchOf(argv))).stderr).toContain('Permission denied')
  expect(statSync(device).uid).toBe(0)
})

test('a daemon that is not root runs workloads, and says what it cannot do', (context) => {
  needRoot(context)
  const { uid, gid } = testNode().runtime.workloadUser() ?? expect.unreachable()
  const home = tempFolder()
  chownSync(home, uid, gid)
  // Copies, since this user may be unable to reach the originals.
  cpSync(dist, join(home, 'dist'), { recursive: true })
  for (const name of ['lru-cache', 'zod'])
    cpSync(join(dist, '../node_modules', name), join(home, 'node_modules', name), { recursive: true })
  copyFileSync(process.execPath, join(home, 'node'))
  copyFileSync(join(dist, '../package.json'), join(home, 'package.json'))
  const launches = [
    launchOf(sh('mkdir -p a/b; chmod 0 a; exit 3')),
    launchOf(['true'], { mounts: [{ from: home, to: '/mnt', readOnly: false }] }),
  ]
  const daemon = `
    import { SupervisedRuntime } from './dist/supervisor/client.js'
    const nodeFile = { user: 'nobody', allow: { runtimes: ['process'], paths: ['/'] }, containers: { runFlags: [] } }
    const runtime = new SupervisedRuntime({ dir: 'state', nodeFile, hookDir: '.', diagnostics: { ...console, debug() {} } })
    const exits = []
    for (const launch of ${JSON.stringify(launches)}) {
      await runtime.start(launch)
      exits.push(await runtime.wait(launch))
      await runtime.remove(launch.id)
    }
    console.log(JSON.stringify({ exits, ...(await runtime.abilities()) }))
    runtime.close()`
  const options = { cwd: home, uid, gid, encoding: 'utf8', timeout: 60_000 } as const
  const { exits, warnings } = JSON.parse(execFileSync('./node', ['--input-type=module', '-e', daemon], options))
  expect(exits).toMatchObject([{ code: 3 }, { reason: 'StartFailed', message: expect.stringMatching(/root/) }])
  expect(warnings.join('\n')).toMatch(/can read its key.*\n.*cpu and memory are not enforced/)
  expect(readdirSync(join(home, 'state/work'))).toEqual([])
})
