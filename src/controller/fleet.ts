import { quietMs } from '../mesh/links.ts'
import type { Mesh } from '../mesh/mesh.ts'
import { withInstance } from '../model/fit.ts'
import { isHost, type Load, type NodeId, noLoad } from '../model/node.ts'
import type { Labels } from '../model/selector.ts'
import { Signal } from '../model/signal.ts'
import { LazyMap } from '../model/worker.ts'
import type { Decisions } from './decisions.ts'
import type { HostState } from './plan/situation.ts'

/** The hosts as this controller last heard of them. */
export class Fleet {
  readonly loadChanged = new Signal<[NodeId]>()
  private readonly loads = new Map<NodeId, { run: string; load: Load }>()
  private readonly labels: LazyMap<NodeId, Labels>

  constructor(
    private readonly mesh: Mesh,
    private readonly decisions: Decisions,
  ) {
    this.labels = new LazyMap((node) => mesh.directory.labels(node))
    mesh.directory.changed.on((node) => this.labels.delete(node))
    mesh.presence.beat.on((node, { ticket, load }) => load && this.hear(node, ticket.run, load))
  }

  /** Takes a host's report, unless a later one is known or it is from before a restart. */
  hear(node: NodeId, run: string | undefined, load: Load): void {
    const present = this.runOf(node)
    const known = this.loads.get(node)
    if (!present || run !== present || (known?.run === run && known.load.seq >= load.seq)) return
    this.loads.set(node, { run, load })
    this.loadChanged.emit(node)
  }

  runOf(node: NodeId): string | undefined {
    return this.mesh.presence.latest(node)?.value.ticket.run
  }

  host(id: NodeId): HostState | undefined {
    const { roster, directory, presence } = this.mesh
    const member = roster.member(id)
    if (!member || !isHost(member)) return undefined
    const facts = directory.facts(id)
    const silentMs = presence.silentMs(id)
    const reported = this.loads.get(id)?.load
    const linked = presence.isOnline(id) && facts && reported
    return {
      id,
      name: member.name,
      labels: this.labels.of(id),
      facts,
      settings: directory.settings(id),
      offline: !linked ? 'it is offline' : presence.isAble(id) ? undefined : 'it cannot write to its disk',
      quiet: silentMs > quietMs,
      silentMs,
      load: this.decisions.unreported(id).reduce((load, { needs }) => withInstance(load, needs, 1), reported ?? noLoad),
    }
  }
}
