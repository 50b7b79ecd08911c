import type { Directory } from '../mesh/directory.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Roster } from '../mesh/roster.ts'
import { withInstance } from '../model/fit.ts'
import { isHost, type Load, type NodeId, noLoad } from '../model/node.ts'
import type { Labels } from '../model/selector.ts'
import type { Decision } from '../protocol/decision.ts'
import type { HostState } from '../scheduler/situation.ts'
import { Emitter } from '../util/emitter.ts'
import { LazyMap } from '../util/lazy-map.ts'
import type { Decisions } from './decisions.ts'

export interface FleetParts {
  roster: Roster
  directory: Directory
  presence: Presence
  decisions: Decisions
}

const withDecision = (load: Load, { needs }: Decision): Load => withInstance(load, needs, 1)

/** The hosts as this controller last heard of them. */
export class Fleet {
  readonly loadChanged = new Emitter<[NodeId]>()
  /** A host has said that it shuts down, or is back from that. */
  readonly shutdownChanged = new Emitter<[NodeId]>()
  private readonly loads = new Map<NodeId, { run: string; load: Load }>()
  /** Each report with what has been sent since, so that a burst of placements does not add it all up for each. */
  private readonly expected = new LazyMap<NodeId, Load>((node) =>
    this.parts.decisions.unreported(node).reduce(withDecision, this.loads.get(node)?.load ?? noLoad),
  )
  private readonly labels: LazyMap<NodeId, Labels>

  constructor(private readonly parts: FleetParts) {
    const { directory, presence, decisions } = parts
    this.labels = new LazyMap((node) => directory.labels(node))
    directory.changed.on((node) => this.labels.delete(node))
    decisions.reported.on((node) => this.expected.delete(node))
    decisions.opened.on((tx, decision) => {
      const { node } = decision
      const load = this.expected.get(node)
      if (load) this.expected.set(node, withDecision(load, decision))
      tx.undo(() => this.expected.delete(node))
    })
    presence.beat.on((node, { ticket, load }) => load && this.hear(node, ticket.run, load))
  }

  /** Takes a host's report, unless a later one is known or it is from before a restart. */
  hear(node: NodeId, run: string | undefined, load: Load): void {
    const present = this.runOf(node)
    const known = this.loads.get(node)
    if (!present || run !== present || (known?.run === run && known.load.seq >= load.seq)) return
    this.loads.set(node, { run, load })
    this.expected.delete(node)
    this.loadChanged.emit(node)
    if (known?.load.shuttingDown !== load.shuttingDown) this.shutdownChanged.emit(node)
  }

  /** The host's latest report, as it gave it. */
  reportOf(node: NodeId): { run: string; load: Load } | undefined {
    return this.loads.get(node)
  }

  isShuttingDown(node: NodeId): boolean {
    return this.loads.get(node)?.load.shuttingDown ?? false
  }

  private runOf(node: NodeId): string | undefined {
    return this.parts.presence.latest(node)?.value.ticket.run
  }

  host(id: NodeId): HostState | undefined {
    const { roster, directory, presence } = this.parts
    const member = roster.member(id)
    if (!member || !isHost(member)) return undefined
    const facts = directory.facts(id)
    const silentMs = presence.silentMs(id)
    const linked = presence.isOnline(id) && facts && this.loads.has(id)
    const load = this.expected.get(id)
    const host = {
      id,
      name: member.name,
      labels: this.labels.of(id),
      facts,
      settings: directory.settings(id),
      offline: !linked ? 'it is offline' : presence.isWritable(id) ? undefined : 'it cannot write to its disk',
      quiet: presence.isQuiet(id),
      silentMs,
      pausedForMs: silentMs > 0 ? presence.pausedForMs : 0,
      shuttingDown: this.isShuttingDown(id),
      load: load ?? noLoad,
    }
    // Only a plan that looks for a node reads it. A getter on every host would cost that plan more than the sums do.
    return load ? host : Object.defineProperty(host, 'load', { get: () => this.expected.of(id) })
  }
}
