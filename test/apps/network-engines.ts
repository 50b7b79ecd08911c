// A container engine for one test node, in that node's network namespace, so that its bridges and rules stay there.
import { type ChildProcess, execFile, execFileSync, spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import {
  chownSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { basename, join } from 'node:path'
import { promisify } from 'node:util'
import { removeGroups } from '../../src/supervisor/cgroups/groups.ts'
import { readText, tryTo } from '../../src/system/files.ts'
import type { TestNode } from '../support/cluster.ts'
import type { NetworkedCluster, NetworkedOptions } from '../support/networked.ts'

export type EngineKind = 'podman' | 'rootless podman' | 'Docker'

export const image = 'localhost/berth-test:1'
export const lacksDocker = spawnSync('dockerd', ['--version']).status !== 0
const nobody = 65_534

/** For a node that has not started yet. */
export function runAsNobody({ dir, launch }: TestNode) {
  mkdirSync(dir, { mode: 0o700 })
  chownSync(dir, nobody, nobody)
  launch.prefix = [...launch.prefix, 'setpriv', `--reuid=${nobody}`, `--regid=${nobody}`, '--clear-groups']
}

function packImage(home: string) {
  const bin = join(home, 'image/bin')
  mkdirSync(bin, { recursive: true })
  copyFileSync('/bin/busybox', join(bin, 'busybox'))
  for (const applet of execFileSync('/bin/busybox', ['--list'], { encoding: 'utf8' }).trim().split('\n')) {
    if (applet !== 'busybox') symlinkSync('busybox', join(bin, applet))
  }
  execFileSync('tar', ['-C', join(home, 'image'), '-cf', join(home, 'image.tar'), '.'])
  return join(home, 'image.tar')
}

function commandOf(kind: EngineKind, home: string) {
  if (kind === 'Docker') return ['docker', `--host=unix://${home}/docker.sock`]
  return [
    ...['podman', `--root=${home}/root`, `--runroot=${home}/run`, `--tmpdir=${home}/tmp`],
    ...[`--network-config-dir=${home}/networks`, '--storage-driver=vfs', '--storage-opt=vfs.ignore_chown_errors=true'],
    ...['--runtime=runc', '--cgroup-manager=cgroupfs', '--events-backend=none'],
  ]
}

function startDocker(prefix: string[], home: string) {
  writeFileSync(`${home}/daemon.json`, '{}')
  const [command = '', ...args] = [
    ...[...prefix, 'dockerd', `--host=unix://${home}/docker.sock`, `--data-root=${home}/root`, '--storage-driver=vfs'],
    ...[`--exec-root=${home}/run`, `--pidfile=${home}/pid`, `--config-file=${home}/daemon.json`],
  ]
  return spawn(command, args, { stdio: 'ignore' })
}

/** Adds a node with an engine of its own, which has `image`. `close` ends the engine, once the cluster is halted. */
export async function addEngineNode(
  cluster: NetworkedCluster,
  name: string,
  kind: EngineKind,
  options: NetworkedOptions = {},
) {
  const home = mkdtempSync('/tmp/berth-engine-')
  const isRootless = kind === 'rootless podman'
  const argv = commandOf(kind, home)
  const limits = ['--ulimit=nofile=1024:1024', '--ulimit=nproc=1024:1024']
  const runFlags = isRootless ? [] : [`--cgroup-parent=/${basename(home)}`, ...limits]
  const allow = { runtimes: ['process', 'container'], hostNetwork: true, networks: ['outer', 'other'] }
  const env = isRootless ? { HOME: home, XDG_RUNTIME_DIR: home } : {}
  const node = await cluster.prepare(name, {
    role: 'worker',
    ...options,
    env,
    config: { allow, containers: { engine: argv, runFlags } },
  })
  if (isRootless) {
    chownSync(home, nobody, nobody)
    runAsNobody(node)
  }
  const engine = async (...given: string[]) => {
    const [command = '', ...args] = [...node.launch.prefix, ...argv, ...given]
    return (await promisify(execFile)(command, args, { cwd: '/', env: { ...process.env, ...env } })).stdout.trim()
  }
  const dockerd: ChildProcess | undefined = kind === 'Docker' ? startDocker(node.launch.prefix, home) : undefined
  const close = async () => {
    const containers = (await engine('ps', '--all', '--quiet')).split('\n').filter(Boolean)
    if (containers.length > 0) await engine('rm', '--force', ...containers).catch(() => {})
    if (dockerd?.kill()) await once(dockerd, 'exit')
    // Rootless podman leaves a process that holds its user namespace.
    for (const file of ['tmp/pause.pid', 'libpod/tmp/pause.pid']) {
      const pid = Number(readText(join(home, file)))
      if (pid) tryTo(() => process.kill(pid, 'SIGKILL'))
    }
    const mounts = readFileSync('/proc/self/mounts', 'utf8').match(new RegExp(`(?<= )${home}\\S*`, 'g')) ?? []
    for (const mount of mounts.reverse()) spawnSync('umount', [mount])
    const hierarchies = ['', ...readdirSync('/sys/fs/cgroup').filter((one) => !one.includes('.'))]
    removeGroups(hierarchies.map((one) => join('/sys/fs/cgroup', one, basename(home))))
    rmSync(home, { recursive: true, force: true })
  }
  await cluster.until(() => engine('ps').then(() => true), `${kind} to answer`)
  await engine('import', packImage(home), image)
  await node.start()
  return { node, engine, close, argv, home }
}
