import { spawn } from 'node:child_process'
import { existsSync, readlinkSync } from 'node:fs'
import type { Server } from 'node:net'
import { join } from 'node:path'
import { builtFile } from '../../system/dist-path.ts'
import { readText } from '../../system/files.ts'
import { brief, plainPath } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'
import type { BindRequest } from '../connect-binder.ts'
import { runEngine } from '../container/engine.ts'
import { type EngineTraits, traitsOf } from '../container/engine-traits.ts'
import type { Engine } from '../protocol.ts'
import type { ConnectListeners } from './connect-listeners.ts'
import type { Route } from './connect-routes.ts'

const binder = builtFile('supervisor/connect-binder.js')
const bindMs = 60_000

const isRoot = (): boolean => process.geteuid?.() === 0

/** Throws, with the remedy, if this node cannot listen inside its engine's containers. */
export function requireEntry({ env }: Engine, { isPodman, rootless }: EngineTraits): void {
  const refuse = (cause: string): never => {
    throw new BerthError('unavailable', `"connect" with "image" needs ${cause}`)
  }
  if (!isRoot() && !rootless) {
    const engine = isPodman ? 'podman' : 'Docker'
    refuse(`a daemon that is root, since this node's ${engine} is. Run the daemon as root, or use rootless podman`)
  }
  const folders = `${env.PATH ?? ''}:${plainPath}`.split(':').filter(Boolean)
  const has = (program: string): boolean => folders.some((folder) => existsSync(join(folder, program)))
  if (!has('nsenter')) refuse('nsenter. Install util-linux')
  if (!has('nft') && !has('iptables-restore')) refuse('nft or iptables. Install nftables')
}

/** The first process of a container that has one. An engine on another machine gives a pid that means nothing here. */
async function pidOf(engine: Engine, name: string): Promise<number> {
  const answer = await runEngine(engine, ['container', 'inspect', '--format={{.Id}} {{.State.Pid}}', name])
  const [, id, pid] = /^([0-9a-f]{64}) ([1-9]\d*)$/.exec(answer) ?? []
  if (!id) throw new Error('the container that has its network is not running')
  const hasItsHostname = new RegExp(`${id}\\S* /etc/hostname `).test(readText(`/proc/${pid}/mountinfo`) ?? '')
  if (hasItsHostname || readText(`/proc/${pid}/cgroup`)?.includes(id)) return Number(pid)
  throw new Error('"connect" with "image" needs an engine whose containers this machine\'s /proc shows')
}

async function entering(engine: Engine, pid: number): Promise<string[]> {
  const nsenter = ['nsenter', `--net=/proc/${pid}/ns/net`]
  if (isRoot()) return nsenter
  // With `--userns`, a container of podman's is in a user namespace below the one that owns its network.
  if ((await traitsOf(engine)).isPodman) return [...engine.argv, 'unshare', ...nsenter]
  return [...nsenter, `--user=/proc/${pid}/ns/user`, '--preserve-credentials']
}

/** Opens the routes in the network namespace of the named container. */
export async function listenInside(
  engine: Engine,
  name: string,
  routes: Route[],
  listeners: ConnectListeners,
): Promise<void> {
  const [program = '', ...args] = [...(await entering(engine, await pidOf(engine, name))), process.execPath, binder]
  // The channel is its stdin, since `podman unshare` passes on no further descriptor.
  const child = spawn(program, args, { cwd: '/', env: engine.env, stdio: ['ipc', 'ignore', 'pipe'] })
  let errorText = ''
  child.stderr?.on('data', (text: Buffer) => {
    errorText = brief(errorText + text)
  })
  let timer: NodeJS.Timeout | undefined
  try {
    await new Promise<void>((resolve, reject) => {
      const fail = (why: string): void => reject(new Error(`cannot open the addresses of "connect" in it: ${why}`))
      let left = routes.length
      child.on('message', (key, server) => {
        listeners.adopt(String(key), server as Server)
        if (--left === 0) resolve()
      })
      child.on('error', (error) => fail(error.message)).on('close', () => fail(errorText || `${program} ended`))
      timer = setTimeout(() => child.kill('SIGKILL') && fail(`${program} did not answer in time`), bindMs)
      child.send({ routes, outside: readlinkSync('/proc/self/ns/net') } satisfies BindRequest, () => {})
    })
  } finally {
    clearTimeout(timer)
    child.removeAllListeners('message')
    if (child.connected) child.disconnect()
  }
}
