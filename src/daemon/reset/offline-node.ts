import type { Bundle } from '../../audit/bundle.ts'
import { createCatalog } from '../../catalog/parts.ts'
import { Dataplane } from '../../dataplane/dataplane.ts'
import { stopInstances } from '../../host/ending.ts'
import { Host } from '../../host/host.ts'
import { type Instance, owesHook } from '../../host/instance.ts'
import { Mesh } from '../../mesh/mesh.ts'
import type { Network } from '../../mesh/network.ts'
import { isHost, type Member } from '../../model/node.ts'
import { Store } from '../../store/store.ts'
import { CgroupCounters } from '../../supervisor/cgroups/counters.ts'
import { SupervisedRuntime, type SupervisedRuntimeOptions } from '../../supervisor/client.ts'
import { type Environment, taskFailures } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { identityFromSeed } from '../../wire/keys.ts'
import { factsOf } from '../facts.ts'
import type { OpenStore } from '../open-store.ts'

const reason = 'its node was reset'
const lineEnd = Buffer.from('\n')
const unreachable = (): Promise<void> => Promise.reject(new BerthError('unavailable', 'this node is being reset'))
const noNetwork: Network = { start: async () => {}, addresses: () => [], dial: unreachable, dialThrough: unreachable }

interface Emptied {
  /** The instances that were live. */
  stopped: Instance[]
  /** The volumes of which another node has the current copy. */
  oldCopies: string[]
}

/** A member with no links and no controller, so that nothing new can be placed on it. */
export class OfflineNode {
  static async open(
    env: Environment,
    { level, disk, seed }: OpenStore,
    options: SupervisedRuntimeOptions,
  ): Promise<OfflineNode> {
    const store = new Store(disk, env.clock, (error) => taskFailures(env).failed('acting on a commit', error))
    const facts = factsOf(options.nodeFile, {}, { runtimes: [], warnings: [] })
    const mesh = await Mesh.open(env, { store, network: noNetwork, identity: identityFromSeed(seed), name: '', facts })
    return new OfflineNode(env, level, mesh, options)
  }

  private constructor(
    private readonly env: Environment,
    private readonly level: OpenStore['level'],
    private readonly mesh: Mesh,
    private readonly options: SupervisedRuntimeOptions,
  ) {}

  get member(): Member {
    return this.mesh.roster.thisNode
  }

  get meshId(): string {
    return this.mesh.messageSigner.mesh
  }

  /** Whether the node file that it last ran with had any. */
  get hadHooks(): boolean {
    return this.mesh.directory.facts(this.mesh.id)?.hooks ?? false
  }

  /** Stops each instance as an `unload` would, runs the hooks that are owed, and logs all that. */
  empty(user: string | undefined): Promise<Emptied> {
    const { level, options } = this
    const runtime = new SupervisedRuntime(options)
    // A damaged store takes no more writes, and the host would wait for one.
    const damage = level.damageFound.then(() => Promise.reject(level.damage))
    return Promise.race([this.stopAll(runtime, user), damage]).finally(() => runtime.close())
  }

  private async stopAll(runtime: SupervisedRuntime, user: string | undefined): Promise<Emptied> {
    const { env, mesh, options } = this
    const { store, roster, id } = mesh
    const actor = roster.actor(id, user)
    const hosting = { nodeFile: () => options.nodeFile, runtime, counters: new CgroupCounters(options.dir) }
    // An instance that is stopping fetches nothing.
    const noFiles = Dataplane.forHost(new Promise(() => {}))
    const parts = { ...mesh, ...createCatalog(env.clock, mesh, undefined), env, ...hosting, ...noFiles }
    const host = isHost(this.member) ? await Host.open(parts) : undefined
    const stopped = host?.instances.live() ?? []
    if (host) {
      const { instances } = host
      store.commit((tx) => stopInstances(tx, instances, stopped, reason, { actor }))
      host.start()
      await new Promise<void>((resolve) => {
        const check = (): void => {
          if (instances.all().every((one) => one.phase === 'ended' && !owesHook(one))) resolve()
        }
        instances.changed.on(check)
        check()
      })
    }
    store.commit((tx) => tx.log({ type: 'node.reset', actor, node: this.member.name, nodeId: id }))
    await store.synced()
    const oldCopies = (await host?.volumes.oldCopies.scan())?.map(([name]) => name) ?? []
    return { stopped, oldCopies }
  }

  /** Its own log, and unless `own` those that it mirrors. */
  async logs(own: boolean): Promise<Bundle> {
    const { exporter } = this.mesh
    const manifest = await exporter.manifest({ own, publish: false })
    const logs = manifest.logs.map((log) => ({
      ...log,
      async *events(): AsyncGenerator<Uint8Array> {
        for await (const page of exporter.read(log.source, { node: log.node, from: log.first ?? 0, to: log.size })) {
          yield Buffer.concat(page.flatMap((line) => [line, lineEnd]))
        }
      },
    }))
    return { ...manifest, logs }
  }
}
