import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync } from 'node:fs'
import { join } from 'node:path'
import { BerthError, messageOf } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { runEngine } from '../container/engine.ts'
import { type EngineTraits, traitsOf } from '../container/engine-traits.ts'
import { supervisorDir } from '../layout.ts'
import type { Engine } from '../protocol.ts'
import { RunStore } from '../run-store.ts'

// The engine's networks that a node makes. A run's record names its network before that is made, and making and
// removing take turns, so none is made twice or removed from under a container that is about to start.

export interface OwnNetwork {
  /** Without one, it is for the containers that have no app, and has no names. */
  app?: string
  /** It has no route out. */
  internal?: boolean
}

export const networksLock = (dir: string): string => join(supervisorDir(dir), 'networks.lock')
const lockWaitSeconds = 300
/** The turn of this process's last caller, so that only one of them at a time waits for the lock. */
let lastTurn: Promise<unknown> = Promise.resolve()

/** Several nodes may share an engine. */
function prefixOf(dir: string): string {
  return `berth-${sha256(dir).slice(0, 12)}`
}

export function networkName(dir: string, { app, internal }: OwnNetwork): string {
  return `${prefixOf(dir)}${internal ? '_internal' : ''}${app === undefined ? '' : `-${app}`}`
}

/** Also excludes the daemon and a retired supervisor. The kernel frees the lock if this process dies. */
function inTurn<T>(dir: string, work: () => Promise<T>): Promise<T> {
  const turn = lastTurn.then(async () => {
    const fd = openSync(networksLock(dir), 'a', 0o600)
    try {
      const flock = spawn('flock', ['-w', `${lockWaitSeconds}`, '3'], { stdio: ['ignore', 'ignore', 'ignore', fd] })
      const [code] = await once(flock, 'exit')
      if (code !== 0) throw new Error(`another change of this node's networks took over ${lockWaitSeconds} s`)
      return await work()
    } finally {
      closeSync(fd)
    }
  })
  lastTurn = turn.catch(() => {})
  return turn
}

async function listNetworks(dir: string, engine: Engine): Promise<string[]> {
  const listed = await runEngine(engine, ['network', 'ls', '--format={{.Name}}'])
  return listed.split('\n').filter((name) => name.startsWith(prefixOf(dir)))
}

export function requireIsolation({ canIsolate }: EngineTraits): void {
  if (canIsolate) return
  const remedy = 'Use podman 4.3 or later with netavark and aardvark-dns, or Docker'
  throw new BerthError('unavailable', `this node's podman cannot give an "app" a network of its own. ${remedy}`)
}

/** Makes it, unless it is there. */
export async function ensureNetwork(dir: string, engine: Engine, network: OwnNetwork): Promise<void> {
  const traits = await traitsOf(engine)
  requireIsolation(traits)
  const name = networkName(dir, network)
  const { app, internal } = network
  const flags = [
    // Docker isolates every network.
    ...(traits.isPodman ? [`--opt=isolate=${traits.isolatesFully ? 'strict' : 'true'}`] : []),
    ...(app === undefined ? ['--disable-dns'] : [`--label=berth.app=${app}`]),
    ...(internal ? ['--internal'] : []),
  ]
  return inTurn(dir, async () => {
    if ((await listNetworks(dir, engine)).includes(name)) return
    await runEngine(engine, ['network', 'create', ...flags, name]).catch((error: unknown) => {
      throw new Error(`the container engine could not make the network ${name}: ${messageOf(error)}`)
    })
  })
}

/**
 * Removes this node's networks that no run names, or just one of them, and resolves with their names. The engine
 * keeps one that a container of somebody else's has joined.
 */
export async function removeUnusedNetworks(dir: string, engine: Engine, only?: string): Promise<string[]> {
  const unused = (names: string[]): string[] => {
    if (names.length === 0) return names
    const used = new Set([...new RunStore(dir).unfinished()].map(([, { trace }]) => trace.container?.network))
    return names.filter((name) => !used.has(name))
  }
  const candidates = unused(only ? [only] : await listNetworks(dir, engine))
  if (candidates.length === 0) return []
  return inTurn(dir, async () => {
    const removed: string[] = []
    for (const name of unused(candidates)) {
      await runEngine(engine, ['network', 'rm', name]).then(
        () => removed.push(name),
        () => {},
      )
    }
    return removed
  })
}
