import { createHash } from 'node:crypto'
import { readFileSync, writeFileSync } from 'node:fs'
import { deserialize, serialize } from 'node:v8'
import { systemClock, systemRandom } from '../../../src/daemon/adapters/system.ts'
import { type Closers, closeAll, openStore } from '../../../src/daemon/open-store.ts'
import { Mesh } from '../../../src/mesh/mesh.ts'
import { features } from '../../../src/model/features.ts'
import { version } from '../../../src/model/version.ts'
import type { Change } from '../../../src/store/disk.ts'
import { Store } from '../../../src/store/store.ts'
import { identityFromSeed } from '../../../src/wire/keys.ts'
import { MessageSigner } from '../../../src/wire/signing.ts'

export function die(error: unknown): never {
  console.error(error)
  process.exit(1)
}

const quiet = () => undefined
export const env = {
  clock: systemClock,
  random: systemRandom,
  diagnostics: { debug: quiet, info: quiet, warn: quiet, error: die },
}

export const facts = {
  version,
  labels: {},
  paths: [],
  warnings: [],
  runtimes: ['process'],
  capacity: { cpu: 4000, memory: 2 ** 32 },
}

/** Each has a loopback address of its own, so that one reserved port serves all. */
export function workerAt(index: number, port: number) {
  const name = `worker-${index + 1}`
  const seed = createHash('sha256').update(name).digest()
  const address = `127.1.${Math.floor(index / 250)}.${1 + (index % 250)}:${port}`
  return { name, seed, address, identity: identityFromSeed(seed) }
}

/**
 * Writes the workers' admissions and node info into the folder of a peer that is stopped, and its roster to a file beside
 * that. If each joined and fetched the roster, the workers' processes would merge two million records for a thousand.
 */
export async function admit(peerDir: string, count: number, port: number) {
  const closers: Closers = []
  const { disk, seed } = await openStore(peerDir, systemClock, closers)
  const store = new Store(disk, systemClock, die)
  const { records, messageSigner } = await Mesh.open(env, { store, identity: identityFromSeed(seed) })
  for (let index = 0; index < count; index++) {
    const { name, identity, address } = workerAt(index, port)
    store.commit((tx) => records.sign(tx, { kind: 'admission', node: identity.id, name, role: 'worker' }))
    const card = { kind: 'card', seq: 1, facts: { ...facts, addresses: [address], features: [...features] } }
    records.merge(records.open(new MessageSigner(identity, messageSigner.mesh).sign('record', card)), false)
  }
  await store.synced()
  const rows = await disk.range({ gte: 'feed/', lt: 'record0' })
  const roster = rows.filter(([key]) => /^(feed\/|record\/|meta\/(feeds|mesh)$)/.test(key))
  writeFileSync(`${peerDir}.roster`, serialize(roster))
  await closeAll(closers)
}

/** The rows with which each worker's disk starts. */
export function readRoster(peerDir: string): Change[] {
  return deserialize(readFileSync(`${peerDir}.roster`))
}
