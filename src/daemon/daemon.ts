import { join } from 'node:path'
import { BlobStore } from '../dataplane/archive/blob-store.ts'
import { Dataplane } from '../dataplane/dataplane.ts'
import type { Abilities } from '../host/runtime.ts'
import type { NodeFile } from '../model/node-file.ts'
import { retentionOf } from '../model/retention.ts'
import type { Labels } from '../model/selector.ts'
import type { SharingReport } from '../model/sharing.ts'
import type { Store } from '../store/store.ts'
import { CgroupCounters } from '../supervisor/cgroups/counters.ts'
import { SupervisedRuntime } from '../supervisor/client.ts'
import { Scope } from '../supervisor/scope.ts'
import type { Diagnostics } from '../util/diagnostics.ts'
import { inBackground } from '../util/environment.ts'
import { messageOf } from '../util/errors.ts'
import { parseInvite } from '../wire/invite.ts'
import { identityFromSeed } from '../wire/keys.ts'
import { ageCipher } from './adapters/age-cipher.ts'
import { Libp2pNetwork } from './adapters/libp2p-network.ts'
import type { TlsUser } from './adapters/network/tls-acceptor.ts'
import { stoppable, systemClock, systemRandom } from './adapters/system.ts'
import { nodeName } from './defaults.ts'
import { DiskMeter } from './disk-meter.ts'
import { watchEngine } from './engine-watch.ts'
import { factsOf } from './facts.ts'
import { BerthNode } from './node.ts'
import { ReloadableNodeFile, type Reloaded } from './node-file-reload.ts'
import { type Closers, closeAll, openStore } from './open-store.ts'
import { markMember } from './state-folder.ts'
import { warmUp } from './warm-up.ts'

/** What only prepares for later work waits this long, so that it takes no time from linking and catching up. */
const settledMs = 3000

export interface DaemonOptions {
  dir: string
  /** The host name unless given. A member keeps the name that it joined with. */
  name?: string
  listen: string
  advertise?: string[]
  invite?: string
  labels: Labels
  nodeFile: NodeFile
  /** For a reload. Absent if no node file was given. */
  readNodeFile?(): Promise<NodeFile>
  /** The folder of the node file. */
  hookDir: string
  diagnostics: Diagnostics
}

/** A node on real adapters. */
export interface Daemon {
  dir: string
  node: BerthNode
  runtime: SupervisedRuntime
  dataplane: Dataplane
  diskMeter: DiskMeter
  /** The port that other nodes connect to. */
  port: number
  /** From now on the port takes TLS too, which the holders of tokens speak. */
  acceptTls(user: TlsUser): void
  /** Set once the daemon is shared with a Unix group. */
  shared?: { report: SharingReport }
  /** Reads the node file again. Rejects, having changed nothing, if it is bad. */
  reload(user?: string): Promise<Reloaded>
  /** Syncs, closes the links and lets go of the folder. Workloads keep running. */
  stop(): Promise<void>
}

export async function startDaemon(options: DaemonOptions): Promise<Daemon> {
  const { dir, nodeFile, diagnostics } = options
  const name = nodeName(options.name)
  const invite = options.invite === undefined ? undefined : parseInvite(options.invite)
  const clock = stoppable(systemClock)
  const closers: Closers = []
  const close = async (): Promise<void> => {
    clock.stop()
    await closeAll(closers)
  }
  try {
    const { level, disk, seed } = await openStore(dir, clock, closers)
    const scope = await findScope(diagnostics)
    const runtime = new SupervisedRuntime({ dir, nodeFile, hookDir: options.hookDir, scope, diagnostics })
    const network = new Libp2pNetwork({ seed, listen: options.listen, advertise: options.advertise, diagnostics })
    closers.push(
      () => network.stop(),
      () => runtime.close(),
    )
    let dataplaneMade: (dataplane: Dataplane) => void = () => {}
    const forHost = Dataplane.forHost(new Promise((resolve) => (dataplaneMade = resolve)))
    const abilities = await runtime.abilities()
    const file = new ReloadableNodeFile(nodeFile, options.readNodeFile)
    const node = await BerthNode.start(
      { clock, random: systemRandom, diagnostics },
      {
        disk,
        network,
        identity: identityFromSeed(seed),
        cipher: ageCipher(seed),
        name,
        invite,
        facts: currentFacts(file, options.labels, abilities),
        retention: () => retentionOf(file.current.retain),
        hosting: () => ({ nodeFile: () => file.current, runtime, counters: new CgroupCounters(dir), ...forHost }),
      },
    )
    const dataplane = new Dataplane({
      ...node.mesh,
      ...node,
      dir,
      runtime,
      allowsExec: () => file.current.allow.exec,
      ingressSettings: nodeFile.ingress,
      blobs: new BlobStore(join(dir, 'blobs')),
    })
    closers.push(() => dataplane.close())
    dataplaneMade(dataplane)
    followChanges(node, runtime, file, options.labels, abilities)
    prepareForStarts(node, runtime)
    reportDisk(node.mesh.store, diagnostics)
    void level.damageFound.then(() => node.mesh.store.touch())
    await markMember(dir).catch((error: unknown) => diagnostics.warn({}, messageOf(error)))
    const joinedAs = node.mesh.roster.thisNode.name
    if (options.name !== undefined && options.name !== joinedAs) {
      diagnostics.warn({}, `--name is ignored: this node joined as "${joinedAs}", and keeps that name`)
    }
    return {
      dir,
      node,
      runtime,
      dataplane,
      diskMeter: new DiskMeter(node.env, { dir, level, store: node.mesh.store }),
      port: network.port,
      acceptTls: (user) => network.acceptTls(user),
      reload: (user) => reload(node, file, user),
      stop: () => finishWork(node, dataplane).then(close, close),
    }
  } catch (error) {
    await close()
    throw error
  }
}

function findScope(diagnostics: Diagnostics): Promise<Scope | undefined> {
  return Scope.find().catch((error: unknown) => {
    diagnostics.warn({}, `systemd gives the supervisor no scope, so it stays in the daemon's unit: ${messageOf(error)}`)
    return undefined
  })
}

function currentFacts(file: ReloadableNodeFile, labels: Labels, abilities: Abilities): ReturnType<typeof factsOf> {
  const warnings = [...(file.warning ? [file.warning] : []), ...abilities.warnings]
  return factsOf(file.current, labels, { ...abilities, warnings })
}

/** Acts on each reload of the node file, and on each change in what the container engine can do. */
function followChanges(
  { env, mesh, host }: BerthNode,
  runtime: SupervisedRuntime,
  file: ReloadableNodeFile,
  labels: Labels,
  atStart: Abilities,
): void {
  let abilities = atStart
  const publishFacts = (): void => mesh.changeFacts(currentFacts(file, labels, abilities))
  if (host && (file.current.allow.runtimes?.includes('container') ?? true)) {
    watchEngine(env, runtime, abilities, (now) => {
      abilities = now
      publishFacts()
    })
  }
  file.changed.on(() => {
    runtime.allowPaths(file.current.allow.paths)
    host?.devices.announce()
    mesh.pruner.reconsider()
    publishFacts()
  })
}

async function finishWork({ mesh }: BerthNode, dataplane: Dataplane): Promise<void> {
  await dataplane.drain()
  mesh.refusals.flush()
  await mesh.store.synced()
}

function prepareForStarts({ env, host }: BerthNode, runtime: SupervisedRuntime): void {
  if (!host) return
  let isWarm = false
  const stopWatching = host.instances.changed.on(({ phase }) => {
    isWarm ||= phase === 'launching'
  })
  env.clock.after(settledMs, () => {
    stopWatching()
    runtime.keepReady()
    if (!isWarm) inBackground(env, 'warming up', () => warmUp(env))
  })
}

async function reload({ env, mesh }: BerthNode, file: ReloadableNodeFile, user?: string): Promise<Reloaded> {
  const { store, roster, id } = mesh
  const reloaded = await file.reload().catch((error: unknown) => {
    env.diagnostics.warn({}, `cannot reload: ${messageOf(error)}`)
    throw error
  })
  const { changed } = reloaded
  env.diagnostics.info({ changed }, 'reloaded the node file')
  if (file.warning) env.diagnostics.warn({}, file.warning)
  if (changed.length > 0) {
    inBackground(env, 'logging a reload', () =>
      store.commitEventually((tx) => tx.log({ type: 'node.reloaded', actor: roster.actor(id, user), changed })),
    )
  }
  return reloaded
}

function reportDisk(store: Store, diagnostics: Diagnostics): void {
  const report = (): void => {
    if (store.failure) diagnostics.warn({}, `${store.failure.message}. What runs keeps running, and nothing new starts`)
    else if (store.shortage) diagnostics.warn({}, store.shortage.message)
    else diagnostics.info({}, 'this node can write to its disk again')
  }
  if (store.failure || store.shortage) report()
  store.healthChanged.on(report)
  if (store.reserve?.problem) diagnostics.warn({}, `there is no reserve for a full disk: ${store.reserve.problem}`)
}
