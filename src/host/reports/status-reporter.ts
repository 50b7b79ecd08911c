import type { Catalog } from '../../catalog/catalog.ts'
import type { Caller } from '../../mesh/caller.ts'
import type { Links } from '../../mesh/links.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import { limits } from '../../model/limits.ts'
import type { Load, NodeId } from '../../model/node.ts'
import type { Store } from '../../store/store.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { Task } from '../../util/task.ts'
import { tell } from '../../wire/methods.ts'
import type { Tickets } from '../../wire/tickets.ts'
import type { Instance } from '../instance.ts'
import { newsOf, type ReportsParts } from './reports.ts'

export interface StatusReporterParts extends ReportsParts {
  env: Environment
  store: Store
  roster: Roster
  links: Links
  presence: Presence
  caller: Caller
  tickets: Tickets
  catalog: Catalog
}

/** Pushes each change of an instance to its workload's owner, until the owner has it. */
export class StatusReporter {
  /** For each instance that is not yet recorded, the last `seq` that its owner was given. */
  private readonly sentSeq = new Map<string, number>()
  private readonly unsent = new Set<string>()
  /** Instances whose `place` is still to be answered. The answer will do for a push. */
  private readonly answering = new Set<string>()
  private readonly tasks: LazyMap<NodeId, Task>

  constructor(
    private readonly parts: StatusReporterParts,
    private readonly load: () => Load,
  ) {
    const { env, links, catalog, instances } = parts
    this.tasks = new LazyMap((owner) => new Task(env, 'reporting to an owner', () => this.flush(owner)))
    instances.changed.on((instance) => this.consider(instance))
    links.up.on((node) => void this.tasks.get(node)?.wake())
    catalog.changed.on((uid) => {
      for (const instance of instances.of(uid)) if (this.unsent.has(instance.id)) this.consider(instance)
    })
    // An owner compares inventories when it reconnects, so only the results need a push.
    for (const instance of instances.all()) {
      if (instance.phase === 'ended') this.consider(instance)
      else this.sentSeq.set(instance.id, instance.seq)
    }
  }

  /** Holds back pushes for an instance until `answer` has been made of it. */
  async whileAnswering(id: string, answer: () => Promise<Instance>): Promise<Instance> {
    this.answering.add(id)
    const instance = await answer().finally(() => this.answering.delete(id))
    if (instance.phase !== 'ended') this.sentSeq.set(id, instance.seq)
    this.consider(this.parts.instances.get(id))
    return instance
  }

  private ownerOf({ uid, controller }: Instance): NodeId {
    return this.parts.claims.ownerOf(uid, controller)
  }

  private consider(instance: Instance): void {
    const { id, seq, recorded } = instance
    if (recorded) this.sentSeq.delete(id)
    if (recorded || this.sentSeq.get(id) === seq) this.unsent.delete(id)
    else {
      this.unsent.add(id)
      void this.tasks.of(this.ownerOf(instance)).wake()
    }
  }

  private async flush(owner: NodeId): Promise<void> {
    const { presence, caller, tickets, claims, roster, instances } = this.parts
    if (!presence.isOnline(owner)) return
    const waiting = [...this.unsent].filter((id) => !this.answering.has(id)).map((id) => instances.get(id))
    const theirs = waiting.filter((instance) => this.ownerOf(instance) === owner)
    let ignored = false
    for (let from = 0; from < theirs.length; from += limits.page) {
      const page = theirs.slice(from, from + limits.page)
      const uids = [...new Set(page.map(({ uid }) => uid))]
      const ids = page.map(({ id }) => id)
      const workloads = uids.map((uid) =>
        newsOf(
          this.parts,
          uid,
          page.filter((instance) => instance.uid === uid),
          ids,
        ),
      )
      const { body } = await caller.call(owner, tell, { workloads, run: tickets.run, load: this.load() })
      for (const { uid, claim } of body.workloads) if (uids.includes(uid)) claims.learn(uid, claim, true)
      const recorded = new Set(body.workloads.flatMap((answer) => (answer.recorded ? [answer.uid] : [])))
      this.acknowledge(page.filter(({ uid }) => recorded.has(uid)))
      ignored ||= recorded.size < uids.length
    }
    if (ignored) throw new BerthError('unavailable', `${roster.nameOf(owner)} has not recorded every report`)
  }

  private acknowledge(sent: Instance[]): void {
    const { store, instances } = this.parts
    for (const { id, seq, phase } of sent) {
      const instance = instances.find(id)
      if (!instance || instance.recorded) continue
      if (phase === 'ended') store.commit((tx) => instances.put(tx, { ...instance, recorded: true }))
      else {
        this.sentSeq.set(id, seq)
        this.consider(instance)
      }
    }
  }
}
