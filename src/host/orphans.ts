import type { Catalog } from '../catalog/catalog.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Forks } from '../mesh/witness/forks.ts'
import { timing } from '../model/limits.ts'
import type { Store } from '../store/store.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { Task } from '../util/task.ts'
import { toBase64 } from '../wire/signing.ts'
import { type StopProof, stopInstances } from './ending.ts'
import type { Instance } from './instance.ts'
import type { Instances } from './instances.ts'
import type { Runtime } from './runtime.ts'

export interface OrphansParts {
  env: Environment
  store: Store
  roster: Roster
  forks: Forks
  catalog: Catalog
  instances: Instances
  runtime: Runtime
}

/** Stops what must not run although no `unload` came: a deleted workload's instances, and all of a node that is out. */
export class Orphans {
  constructor(private readonly parts: OrphansParts) {
    const { catalog, roster, instances } = parts
    catalog.changed.on((uid) => this.check(uid))
    roster.removed.on(() => this.checkSelf())
    this.checkSelf()
    for (const uid of new Set(instances.all().map((instance) => instance.uid))) this.check(uid)
  }

  private checkSelf(): void {
    const { env, roster, forks, instances, runtime } = this.parts
    if (roster.self) return
    if (roster.isOut(roster.thisNode.id)) {
      env.diagnostics.warn(
        {},
        'this node has been forgotten, and stops its instances. Run "berth node reset" to join again',
      )
    }
    this.stop(() => instances.all(), 'this node is out of the mesh', {})
    // A store that was restored from a backup does not know what was started since.
    if (forks.has(roster.thisNode.id)) void new Task(env, 'stopping everything', () => runtime.stopEverything()).wake()
  }

  private check(uid: string): void {
    const { env, catalog, roster, instances } = this.parts
    const tombstone = instances.of(uid).length > 0 && catalog.tombstone(uid)
    if (!tombstone) return
    const proof = {
      actor: roster.actor(tombstone.signer, tombstone.value.user),
      record: toBase64(tombstone.sealed),
    }
    const stop = (): void => this.stop(() => instances.of(uid), 'the workload was deleted', proof)
    // While the owner still waits for its decisions to close, its own `unload` should come first, and be what the log shows.
    if (tombstone.value.final) stop()
    else env.clock.after(timing.callMs, stop)
  }

  private stop(orphans: () => Instance[], reason: string, proof: StopProof): void {
    const { env, store, catalog, instances } = this.parts
    inBackground(env, 'stopping orphaned instances', () =>
      store.commitEventually((tx) => {
        const found = orphans()
        for (const one of found) {
          if (one.phase === 'ended' && !one.recorded && catalog.isGone(one.uid))
            instances.put(tx, { ...one, recorded: true })
        }
        stopInstances(tx, instances, found, reason, proof)
      }),
    )
  }
}
