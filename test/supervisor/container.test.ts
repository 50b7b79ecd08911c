import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { cpus } from 'node:os'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test } from 'vitest'
import type { Launch } from '../../src/host/runtime.ts'
import type { ImagePin } from '../../src/model/image.ts'
import { argvOf } from '../../src/model/template.ts'
import { removeContainerFiles } from '../../src/supervisor/container/files.ts'
import { describeContainer } from '../../src/supervisor/container/flags.ts'
import { inspect } from '../../src/supervisor/processes.ts'
import { uptimeMs } from '../../src/system/boot.ts'
import { tempFolder } from '../adapters/folders.ts'
import { launchOf, runtimeContract } from '../contract/runtime.ts'
import { harnessOf, isRunning, oddVariables, parseEnv, processesWith, sh, testNode, until } from './node.ts'
import { lacksPodman, usePodman } from './podman.ts'

/** A container's first process gets only the signals that it handles. */
const forever = 'trap exit TERM; echo up; sleep 600 & wait'

describe.skipIf(lacksPodman)('containers (need root, podman and busybox-static)', () => {
  const { image, podman, settings, variant } = usePodman()
  const nodeWith = (nodeFile = {}) => testNode({ nodeFile: { containers: settings(), ...nodeFile } })
  const inImage = (script: string, changes?: Partial<Launch>) =>
    launchOf(sh(script), { image, stopGraceMs: 2000, ...changes })
  const containers = () => podman('ps', '--all', '--quiet')

  runtimeContract('podman', async () => {
    const node = nodeWith()
    await node.runtime.remove('nothing')
    const harness = harnessOf(node)
    const argv = {
      ...harness.argv,
      forever: sh('trap exit TERM; sleep 600 & wait'),
      ignoreTerm: sh(': >/berth/work/ignoring; sleep 600'),
    }
    return { ...harness, argv, defaults: { image, stopGraceMs: 5000 }, leaseMs: 4000 }
  })

  test('a present image is pinned without a pull, runs its own command, and leaves no container', async () => {
    const node = nodeWith()
    expect((await node.runtime.abilities()).runtimes).toEqual(['process', 'container'])
    const { id, digests } = await node.runtime.pull(image, new AbortController().signal)
    expect(`${id} ${digests}`).toBe(podman('image', 'inspect', '--format', 'sha256:{{.Id}} {{.Digest}}', image))
    expect((await node.run(launchOf(undefined, { image: id }))).stdout).toBe('default\n')
    expect(containers()).toBe('')
    expect(readdirSync(join(node.dir, 'supervisor')).sort()).toEqual(['control.sock', 'lock', 'runs'])
  })

  test('a pin finds its image after the tag has moved, and no image of another repository', async () => {
    const { runtime } = nodeWith()
    const pull = (name: string, pin?: ImagePin) => runtime.pull(name, new AbortController().signal, pin)
    const moving = variant('moving', 'touch one')
    const first = await pull(moving)
    const folder = tempFolder()
    writeFileSync(
      join(folder, 'Containerfile'),
      `FROM ${image}\nHEALTHCHECK --interval=2s --retries=5 CMD true; true\n`,
    )
    podman('build', '--quiet', '--format=docker', '--tag', moving, folder)
    const check = { command: 'true; true', everyMs: 2000, timeoutMs: 30_000, startMs: 0, failures: 5 }
    expect(await pull(moving)).toMatchObject({ id: expect.not.stringContaining(first.id), check })
    expect(await pull(moving, first)).toMatchObject({ id: first.id, check: undefined })
    // The pin is of another repository, or of a build on another host: this host's own build runs.
    for (const id of [first.id, `sha256:${'0'.repeat(64)}`]) {
      expect((await pull(image, { id, digests: [id] })).id).toBe((await pull(image)).id)
    }
    await expect(pull('localhost/absent:1', { id: first.id, digests: [] })).rejects.toThrow('is not here')
  })

  test('a pull that hangs can be aborted, and a bad name is refused', async () => {
    const { runtime } = nodeWith()
    const registry = createServer((socket) => socket.on('error', () => {}).resume()).listen(0, '127.0.0.1')
    onTestFinished(() => void registry.close())
    await once(registry, 'listening')
    const slow = `127.0.0.1:${(registry.address() as AddressInfo).port}/slow:1`
    const abort = new AbortController()
    registry.on('connection', () => abort.abort(new Error('no longer wanted')))
    await expect(runtime.pull(slow, abort.signal)).rejects.toThrow('no longer wanted')
    await until(() => processesWith('cmdline', slow).length === 0)
    for (const name of ['--help', 'docker-archive:/srv/image.tar', 'oci:srv', 'dir:srv/image', 'later:/srv']) {
      await expect(runtime.pull(name, new AbortController().signal)).rejects.toMatchObject({ code: 'invalid' })
    }
  })

  test('output is whole and unchanged, with the streams apart', async () => {
    const { stdout, stderr } = await nodeWith().run(inImage(`seq 1 200000; printf 'a\\0\\377' >&2`))
    expect(stdout === Array.from({ length: 200_000 }, (_, index) => `${index + 1}\n`).join('')).toBe(true)
    expect(stderr).toBe('a\0\xff')
  })

  test('variables arrive as typed, and are on no command line and in no file of the supervisor', async () => {
    const log = join(tempFolder(), 'commands')
    const { engine, runFlags } = settings()
    // Also what the state folder holds at the moment of each command.
    const spy = `echo "$@" >>${log}; grep -rhs -D skip 'hunter[2]' ${log}.dir/ >>${log}; exec "$@"`
    const node = nodeWith({ containers: { runFlags, engine: [...sh(spy), 'sh', ...engine] } })
    symlinkSync(node.dir, `${log}.dir`)
    const env = { ONE: ' "hunter2" #= ', MANY: 'hunter2\r\nx', EMPTY: '' }
    const launch = inImage(`printf '%s|' "$ONE" "$MANY" "\${EMPTY-unset}"; ${forever}`, { env })
    expect((await node.started(launch, 2)).join('\n')).toBe(`${env.ONE}|${env.MANY}||up`)
    expect(readFileSync(log, 'utf8')).toContain('create')
    expect(readFileSync(log, 'utf8')).not.toContain('hunter2')
    expect(() => execFileSync('grep', ['-rq', 'hunter2', join(node.dir, 'supervisor')])).toThrow()
    const { exit } = await node.run(inImage('true', { env: { LD_PRELOAD: 'a\nb' } }))
    expect(exit).toMatchObject({ reason: 'StartFailed', message: expect.stringContaining('one line') })
  })

  test('any name arrives, or the start fails and says which did not', async () => {
    const node = nodeWith()
    const { stdout } = await node.run(inImage('cat /proc/self/environ', { env: oddVariables }))
    expect(parseEnv(stdout)).toMatchObject(oddVariables)
    expect(stdout).not.toContain('BERTH_SHELL')
    // Some releases of BusyBox's shell drop such a name too, and this image has no other shell.
    const piped = await node.run(inImage('env | cat', { env: { 'a.b': 'c' }, isScript: true }))
    const refused = piped.exit.code === 126 && piped.stderr.includes('/bin/sh drops variables')
    expect(piped.stdout.includes('a.b=c')).toBe(!refused)
    const { exit } = await node.run(inImage('true', { env: { ' lead': 'x' } }))
    expect(exit).toMatchObject({ reason: 'StartFailed', message: expect.stringContaining('variable " lead"') })
    expect(containers()).toBe('')
  })

  test('where /bin/sh is dash, a string command and a probe still get such names', async (context) => {
    if (!existsSync('/bin/dash')) context.skip('needs dash')
    const script = `mkdir -p usr/bin; rm bin/sh; cp /bin/dash bin/sh; cp /bin/bash bin; cp /usr/bin/env usr/bin
      cp -L --parents $(ldd /bin/bash /usr/bin/env | grep -o '/[^ ]*\\.so[^ ]*' | sort -u) .`
    const node = nodeWith()
    const env = { 'a.b': 'arrived' }
    const argv = argvOf(`env; ${forever}`)
    const launch = launchOf(argv, { image: variant('dash', script), env, stopGraceMs: 0 })
    await node.started(launch)
    await until(async () => (await node.output(launch.id)).stdout.endsWith('up\n'))
    expect((await node.output(launch.id)).stdout.split('\n')).toContain('a.b=arrived')
    const check = argvOf('case $(env) in *a.b=arrived*) ;; *) exit 1; esac')
    expect(await node.runtime.probe({ kind: 'command', launch, argv: check }, 30_000)).toBeUndefined()
  })

  test("what an image declares holds, and its VOLUME lasts as long as the instance's working folder", async () => {
    const script = `mkdir -p state var/data/sub; echo 0 >state/runs; echo packed >var/data/f
      chown -R 123:456 state var/data; chmod 750 var/data
      printf '%s\\n' 'trap "echo quit; exit" QUIT' 'echo 1 >>runs' \
        'echo $1 $FROM_IMAGE $BOTH $(pwd) $(stat -c %u:%g /proc/self/) $(cat runs /var/data/f)' \
        'echo changed >/var/data/f; touch /absent/f; echo up; sleep 600 & wait' >main`
    const declared = ['USER 123:456', 'WORKDIR /state', 'ENV FROM_IMAGE=a', 'ENV BOTH=image', 'STOPSIGNAL SIGQUIT']
    const entry = ['ENTRYPOINT ["sh", "/main"]', 'CMD ["argument"]', 'VOLUME /state', 'VOLUME /var/data/']
    const node = nodeWith()
    const volumes = { data: '/var/data', other: '/absent' }
    const launch = launchOf(undefined, {
      image: variant('declares', script, ...declared, ...entry),
      env: { BOTH: 'spec' },
      volumes,
    })
    for (const attempt of [0, 1]) {
      await node.started({ ...launch, attempt }, 3 * attempt + 2)
      await node.runtime.stop({ ...launch, attempt })
      await node.runtime.wait({ ...launch, attempt })
    }
    const run = (seen: string) => `argument a spec /state 123:456 ${seen}\nup\nquit\n`
    expect(await node.output(launch.id)).toEqual({ stdout: run('0 1 packed') + run('0 1 1 changed'), stderr: '' })
    const owners = execFileSync('stat', ['-c', '%u:%g %a', 'data', 'data/sub'], { cwd: join(node.dir, 'volumes') })
    expect(owners.toString()).toBe('123:456 750\n123:456 755\n')
    expect(podman('volume', 'ls', '--quiet')).toMatch(new RegExp(`^berth-${launch.id}-\\w+$`))
    await node.runtime.remove(launch.id)
    expect(podman('volume', 'ls', '--quiet')).toBe('')
    expect(readdirSync(join(node.dir, 'volumes')).sort()).toEqual(['data', 'other'])
  })

  test('a container has its files, volumes, mounts and devices', async () => {
    const from = join(tempFolder(), 'a,b:"c"')
    mkdirSync(from)
    writeFileSync(join(from, 'f'), 'mounted\n')
    const node = nodeWith({ allow: { paths: [from] } })
    const device = join(node.base, 'zero')
    execFileSync('mknod', ['-m', '600', device, 'c', '1', '5'])
    const script = `cat packed /sets/f; touch result "$BERTH_VOLUME_DATA/kept" /sets/new; head -c 1 ${device}`
    const mounts = [{ from, to: '/sets', readOnly: true }]
    const launch = inImage(script, { hasFiles: true, volumes: { data: '/var/data' }, mounts, devicePaths: [device] })
    const work = node.runtime.workDir(launch.id)
    mkdirSync(work)
    writeFileSync(join(work, 'packed'), 'packed\n')
    expect(await node.run(launch)).toMatchObject({ exit: { code: 0 }, stdout: 'packed\nmounted\n\0' })
    const made = [join(work, 'result'), join(node.dir, 'volumes/data/kept'), join(from, 'new')]
    expect(made.map(existsSync)).toEqual([true, true, false])
  })

  test('a device is there under a name with a colon', async () => {
    const node = nodeWith()
    const alias = join(node.base, 'pci-0000:00:14.0')
    execFileSync('mknod', ['-m', '600', join(node.base, 'zero'), 'c', '1', '5'])
    execFileSync('ln', ['-s', 'zero', alias])
    const launch = inImage(`head -c 1 ${alias}`, { devicePaths: [alias] })
    expect(await node.run(launch)).toMatchObject({ exit: { code: 0 }, stdout: '\0' })
  })

  test('limits are set, and passing the memory limit is named', async () => {
    const script = 'cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us; tail /dev/zero'
    const { exit, stdout } = await nodeWith().run(inImage(script, { cpuMillis: 500, memoryBytes: 20 * 2 ** 20 }))
    expect(stdout).toMatch(/^50000\b/)
    expect(exit).toEqual({ reason: 'OutOfMemory', code: 137 })
  })

  test('only the container passes a check of its port, and a command probe runs inside and leaves nothing when it hangs', async () => {
    const node = nodeWith({ containers: settings('slirp4netns') })
    const ports: Launch['ports'] = []
    for (const [at, to] of [80, 80, 81, 82].entries()) {
      const port = await node.runtime.pickPort(new Set(ports.map(({ port }) => port)))
      ports.push({ port, to, bind: at === 1 ? '::1' : '127.0.0.1' })
    }
    const launch = inImage(`touch /page; httpd -p 80 -h /; httpd -p 127.0.0.1:82; ${forever}`, {
      ports,
      env: { MODE: 'on' },
    })
    await node.started(launch)
    const check = (at: number, path?: string) => {
      const target = { run: launch, binding: ports[at] }
      return node.runtime.probe(path ? { kind: 'http', ...target, path } : { kind: 'tcp', ...target }, 30_000)
    }
    for (const at of [0, 1]) expect([await check(at), await check(at, '/page')]).toEqual([undefined, undefined])
    // The engine's forwarder accepts a connection on each of these.
    for (const path of [undefined, '/'])
      expect(await check(2, path)).toBe('nothing listens on port 81 in its container')
    expect(await check(3)).toContain('it listens only on 127.0.0.1:82 in its container')
    const stranger = createServer((socket) => socket.end('HTTP/1.0 200 OK\r\n\r\n')).listen(0, '127.0.0.1')
    onTestFinished(() => void stranger.close())
    await once(stranger, 'listening')
    ports.push({ port: (stranger.address() as AddressInfo).port, to: 80, bind: '127.0.0.1' })
    for (const path of [undefined, '/']) expect(await check(4, path)).toContain('does not reach its container')
    const probe = (script: string, ms = 30_000) => node.runtime.probe({ kind: 'command', launch, argv: sh(script) }, ms)
    expect(await probe('[ -e /page ] && [ $MODE = on ]')).toBeUndefined()
    expect(await probe('echo ill >&2; exit 1')).toContain('ill')
    expect(await probe(`sleep 600; : ${launch.id}-probe`, 1000)).toMatch(/answer/)
    await until(() => processesWith('cmdline', `${launch.id}-probe`).length === 0)
  })

  test.each(['supervisor', "engine's attached command"])('a killed %s leaves no container', async (victim) => {
    const node = nodeWith()
    const launch = inImage(forever)
    await node.started(launch)
    const { leader, container } = node.record(launch.id).live.trace
    if (victim === 'supervisor') node.signalSupervisor('SIGKILL')
    else process.kill(leader.pid, 'SIGKILL')
    expect(await node.runtime.wait(launch)).toMatchObject({ reason: 'Unknown' })
    expect(isRunning(container.init.pid)).toBe(false)
    expect(containers()).toBe('')
  })

  test("a container that the engine failed to remove is removed later, and no live one or other node's is", async () => {
    const { engine, runFlags } = settings()
    const jam = join(tempFolder(), 'jam')
    writeFileSync(jam, '')
    const script = `if [ "$1" = rm ] && [ -e ${jam} ]; then echo device is busy >&2; exit 1; fi; exec ${engine.join(' ')} "$@"`
    const node = nodeWith({ containers: { runFlags, engine: [...sh(script), 'sh'] } })
    await node.runtime.abilities()
    let doubts = 0
    node.runtime.engineDoubted.on(() => doubts++)
    const live = inImage(forever, { stopGraceMs: 0 })
    await node.started(live)
    expect((await node.run(inImage('true'))).exit).toEqual({ reason: 'Exited', code: 0 })
    expect(doubts).toBe(1)
    await expect(node.runtime.removeStrayContainers()).rejects.toThrow(/did not remove berth-\w+: device is busy/)
    rmSync(jam)
    await nodeWith().runtime.removeStrayContainers()
    expect(containers().split('\n')).toHaveLength(2)
    await node.runtime.removeStrayContainers()
    expect(podman('ps', '--all', '--format={{.Names}}')).toBe(node.record(live.id).live.trace.mark)
  })

  test('a user who is not root removes, through the engine, what a container wrote as another', async () => {
    const base = tempFolder()
    const script =
      'mkdir -p v/deep kept; touch v/deep/rows kept/file; ln -s ../kept v/link; chown -R 999 v; chmod 777 .'
    execFileSync('sh', ['-ec', script], { cwd: base })
    const nobody = 65_534
    const asRoot = async (args: string[]) => {
      process.seteuid?.(0)
      try {
        return execFileSync('podman', [...settings().engine.slice(1), ...args], { encoding: 'utf8', stdio: 'pipe' })
      } finally {
        process.seteuid?.(nobody)
      }
    }
    process.seteuid?.(nobody)
    try {
      const down = () => Promise.reject(new Error('no daemon here'))
      await expect(removeContainerFiles(join(base, 'v'), down, [])).rejects.toThrow(/Permission denied.*no daemon here/)
      await removeContainerFiles(join(base, 'v'), asRoot, settings().runFlags)
    } finally {
      process.seteuid?.(0)
    }
    expect(readdirSync(base, { recursive: true })).toEqual(['kept', 'kept/file'])
    expect(containers()).toBe('')
  })

  test('a container that ends while systemd shuts the machine down is no success', async () => {
    const node = nodeWith()
    const tools = tempFolder()
    writeFileSync(join(tools, 'systemctl'), '#!/bin/sh\necho stopping; exit 1', { mode: 0o755 })
    await node.superviseAfter(
      `mount -t tmpfs run /run && mkdir -p /run/systemd/system /run/lock && PATH=${tools}:$PATH`,
    )
    expect((await node.run(inImage('true'))).exit).toMatchObject({ reason: 'Unknown', interrupted: true, code: 0 })
  })

  test('a supervisor that dies as podman starts a container leaves no process that podman does not know', async () => {
    const { engine, runFlags } = settings()
    const [runtime, created] = ['runtime', 'created'].map((name) => join(tempFolder(), name))
    const script = `runc "$@" || exit\ncase " $* " in *' create '*) echo "$*" >${created}; exec sleep 600; esac`
    writeFileSync(runtime, `#!/bin/sh\n${script}\n`, { mode: 0o755 })
    const stalling = engine.map((word) => (word === '--runtime=runc' ? `--runtime=${runtime}` : word))
    const node = nodeWith({ containers: { runFlags, engine: stalling } })
    const launch = inImage(forever)
    node.started(launch).catch(() => {})
    await until(() => existsSync(created) && readFileSync(created, 'utf8').endsWith('\n'))
    const id = readFileSync(created, 'utf8').trim().split(' ').at(-1) as string
    onTestFinished(() => void execFileSync('runc', ['delete', '--force', id]))
    const { pid } = JSON.parse(execFileSync('runc', ['state', id], { encoding: 'utf8' }))
    const monitor = inspect(pid)?.parent as number
    expect([isRunning(pid), isRunning(monitor)]).toEqual([true, true])
    node.runtime.close()
    node.signalSupervisor('SIGKILL')
    expect(await node.restart().wait(launch)).toMatchObject({ reason: 'Unknown' })
    await until(() => !isRunning(pid) && !isRunning(monitor))
    expect(containers()).toBe('')
  })

  test('a leased container is killed when daemon and supervisor are both gone', async () => {
    const node = nodeWith()
    const launch = inImage(forever, { lease: { termAtMs: uptimeMs() + 600_000, killAtMs: uptimeMs() + 700_000 } })
    await node.started(launch)
    const { pid } = node.record(launch.id).live.trace.container.init
    node.runtime.close()
    node.signalSupervisor('SIGKILL')
    await until(() => !isRunning(pid))
    expect(await node.restart().wait(launch)).toMatchObject({ reason: 'Unknown' })
    expect(containers()).toBe('')
  })
})

test('no more cores are asked of an engine than the machine has, which Docker would refuse', () => {
  const setup = { hookDir: '/', hookHome: '/', allowedPaths: [], engines: [], runFlags: [] }
  const argsFor = (cpuMillis: number) => describeContainer('/d', launchOf([], { image: 'a', cpuMillis }), setup).args
  expect(argsFor(500)).toContain('--cpus=0.5')
  expect(argsFor(1e9)).toContain(`--cpus=${cpus().length}`)
})

test('a port is published on its address, and with "::" on every one', () => {
  const setup = { hookDir: '/', hookHome: '/', allowedPaths: [], engines: [], runFlags: [] }
  const ports = ['0.0.0.0', 'fd00::1', '::'].map((bind) => ({ port: 1, to: 2, bind }))
  const { args } = describeContainer('/d', launchOf([], { image: 'a', ports }), setup)
  expect(args.flatMap((arg) => arg.split('--publish=').slice(1))).toEqual(['0.0.0.0:1:2', '[fd00::1]:1:2', '1:2'])
})

test('an engine that does not work is not advertised, and one that is not allowed is not run', async () => {
  const ran = join(tempFolder(), 'ran')
  const containers = { engine: sh(`touch ${ran}; echo no daemon here >&2; exit 1`) }
  const barred = testNode({ nodeFile: { containers, allow: { runtimes: ['process'] } } })
  expect((await barred.runtime.abilities()).runtimes).toEqual(['process'])
  expect(existsSync(ran)).toBe(false)

  const broken = testNode({ nodeFile: { containers } })
  const { runtimes, warnings } = await broken.runtime.abilities()
  expect(runtimes).toEqual(['process'])
  expect(warnings).toContain('This node cannot run containers: no daemon here.')
  const { exit } = await broken.run(launchOf(['true'], { image: 'any' }))
  expect(exit).toEqual({ reason: 'StartFailed', message: 'no daemon here' })
})
