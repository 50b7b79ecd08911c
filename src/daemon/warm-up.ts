import type { HostOptions } from '../host/host.ts'
import type { Abilities } from '../host/runtime.ts'
import type { Network } from '../mesh/network.ts'
import { timing } from '../model/limits.ts'
import { nodeFileSchema } from '../model/node-file.ts'
import { parseSpec } from '../model/spec-rules.ts'
import type { Disk } from '../store/disk.ts'
import { within } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { identityFromSeed } from '../wire/keys.ts'
import { stoppable } from './adapters/system.ts'
import { factsOf } from './facts.ts'
import { BerthNode } from './node.ts'

const abilities: Abilities = { runtimes: ['process'], warnings: [] }

/**
 * Places a workload on a node that exists only in memory, with a key of its own, no links and no processes. V8 and zod
 * compile code when it first runs, which would otherwise treble the time of this daemon's first real start.
 */
export async function warmUp({ clock, random }: Environment): Promise<void> {
  const ignore = (): void => {}
  const diagnostics = { debug: ignore, info: ignore, warn: ignore, error: ignore }
  const env = { clock: stoppable(clock), random, diagnostics }
  let onStart = ignore
  const started = new Promise<void>((resolve) => (onStart = resolve))
  const hosting = hostThatRunsNothing(onStart)
  try {
    const node = await BerthNode.start(env, {
      disk: diskInMemory(),
      network: noNetwork,
      identity: identityFromSeed(random.bytes(32)),
      name: 'warm-up',
      facts: factsOf(hosting.nodeFile(), {}, abilities),
      hosting: () => hosting,
    })
    await node.changes.apply([parseSpec({ name: 'warm-up', command: ['true'], nodes: ['warm-up'] })], {})
    const hasStarted = await within(
      clock,
      timing.apiMs,
      started.then(() => node.mesh.store.synced()).then(() => true),
    )
    if (!hasStarted) throw new BerthError('no-answer', 'its workload did not start in time')
  } finally {
    env.clock.stop()
  }
}

const never = (): Promise<never> => new Promise(() => {})

const noNetwork: Network = { start: async () => {}, addresses: () => [], dial: never, dialThrough: never }

/** A new node scans only tables that are empty. */
function diskInMemory(): Disk {
  const rows = new Map<string, Uint8Array | undefined>()
  return {
    get: (key) => rows.get(key),
    range: async () => [],
    async write(changes) {
      for (const [key, value] of changes) rows.set(key, value)
    },
  }
}

function hostThatRunsNothing(onStart: () => void): HostOptions {
  const nodeFile = nodeFileSchema.parse({})
  const start = async (): Promise<boolean> => {
    onStart()
    return true
  }
  const unused = { pull: never, stop: never, stopEverything: never, probe: never, pickPort: never, remove: never }
  return {
    nodeFile: () => nodeFile,
    runtime: { ...unused, abilities: async () => abilities, start, wait: never, renew: () => {} },
    files: { fetch: never, unpack: never },
    counters: { machine: () => ({}), runReader: () => () => undefined },
  }
}
