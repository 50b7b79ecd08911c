import { prunedRosterFormat, rosterFormat } from '../../audit/bundle.ts'
import {
  type Checkpoint,
  type Cosigned,
  formatCheckpoint,
  isCosigned,
  isSignedHead,
  verifierKey,
} from '../../audit/checkpoint.ts'
import { formatStart, type LogStart } from '../../audit/log-start.ts'
import { formatProof } from '../../audit/proof.ts'
import { isWitness, type Member, type NodeId } from '../../model/node.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { TimeSlicer } from '../../util/time-slicer.ts'
import type { Head } from '../../wire/heads.ts'
import type { Method } from '../../wire/methods.ts'
import { type MessageSigner, toBase64 } from '../../wire/signing.ts'
import { type Excerpt, getCheckpoint, listWitnessed } from '../../wire/witnessing.ts'
import type { Presence } from '../presence.ts'
import type { Records } from '../records.ts'
import type { Roster } from '../roster.ts'
import { bestCopy, type Copy } from './best-copy.ts'
import { LogReader, type LogReaderParts } from './log-reader.ts'
import { LogServer, type LogServerParts, readsLogs } from './log-server.ts'

/** An export without its entries, which `read` then fetches. */
export interface Manifest {
  mesh: string
  roster: string
  witnessed: string
  logs: {
    node: NodeId
    folder: string
    source: NodeId
    size: number
    key: string
    checkpoint: string
    /** These two only if the log is pruned. */
    first?: number
    start?: string
  }[]
}

interface ExporterParts extends LogReaderParts, LogServerParts {
  messageSigner: MessageSigner
  records: Pick<Records, 'scan'>
  roster: Roster
  presence: Pick<Presence, 'isOnline'>
}

/** Collects logs for those who may read them: from their nodes, or else from the witness that mirrors the most. */
export class Exporter {
  private readonly reader: LogReader
  private readonly slicer: TimeSlicer
  private readonly local: LogServer

  constructor(
    env: Environment,
    private readonly parts: ExporterParts,
  ) {
    this.reader = new LogReader(env, parts)
    this.slicer = new TimeSlicer(env.clock)
    this.local = new LogServer(parts, this.slicer)
  }

  /** With `own`, and on a node that may not read the others' logs, it lists only this node's. */
  async manifest({ own, publish }: { own: boolean; publish: boolean }): Promise<Manifest> {
    const { id, roster, messageSigner, presence } = this.parts
    const allLogs = !own && roster.self !== undefined && readsLogs(roster.self)
    const others = allLogs ? roster.members.filter((other) => other.id !== id && presence.isOnline(other.id)) : []
    const atFirst = publish ? await this.publishAll(others) : undefined
    // Witnesses are asked first, so that no cosigned checkpoint is longer than the log that is exported.
    const lists = await this.ask(others.filter(isWitness), listWitnessed, {})
    if (allLogs) lists.set(id, { logs: await this.local.mirrored() })
    const { verify } = messageSigner.identity
    const listed = [...lists].flatMap(([witness, { logs }]) =>
      logs.map(({ node, head, cosignature }) => this.noteOf(node, head, [{ ...cosignature, witness }])),
    )
    // One witness's bad signature must not make the whole export fail to verify.
    const isSound = (note: Checkpoint): boolean =>
      this.isSigned(note.node, note.head) && note.cosignatures.every((by) => isCosigned(verify, note, by))
    const notes = allLogs ? listed : this.cosigned()
    const witnessed = (await this.slicer.map(notes, (note) => (isSound(note) ? [note] : []))).flat()
    const heads = await this.ask(others, getCheckpoint, { publish: false })
    heads.set(id, await this.local.checkpoint(false))
    const starts = new Map(
      [...lists].flatMap(([witness, { logs }]) =>
        logs.map(({ node, start }) => [`${witness}/${node}`, start] as const),
      ),
    )
    const copies = new LazyMap<NodeId, Copy[]>(() => [])
    for (const { node, head, cosignatures } of allLogs ? witnessed : []) {
      for (const { witness } of cosignatures) {
        copies.of(node).push({ source: witness, head, start: starts.get(`${witness}/${node}`) })
      }
    }
    const logs = await this.slicer.map([...roster.members.map((member) => member.id), ...roster.out], (node) => {
      const { head, start, prunedAt = 0 } = heads.get(node) ?? {}
      const cosigned = bestCopy(undefined, copies.of(node))?.head
      // What a node logs while the export is made is left for the next, so that every entry of a busy log is witnessed.
      const neededSize = Math.max(prunedAt, atFirst?.get(node)?.head.size ?? Number.POSITIVE_INFINITY)
      const last = head && cosigned && cosigned.size >= neededSize && cosigned.size < head.size ? cosigned : head
      const own = last && this.isSigned(node, last) ? { source: node, head: last, start } : undefined
      const copy = bestCopy(own, copies.of(node))
      return copy ? [this.describe(node, copy.source, copy.head, copy.start)] : []
    })
    return {
      mesh: messageSigner.mesh,
      roster: await this.rosterText(logs.flat().some(({ start }) => start) ? prunedRosterFormat : rosterFormat),
      witnessed: (await this.slicer.map(witnessed, formatCheckpoint)).join(''),
      logs: logs.flat(),
    }
  }

  /** The lines of a node's log, in pages, as `source` holds them. What its mirror does not have yet comes from the node. */
  async *read(source: NodeId, excerpt: Excerpt, signal?: AbortSignal): AsyncGenerator<Uint8Array[]> {
    const { node, to } = excerpt
    const { presence, roster } = this.parts
    let from = yield* this.readHeld(source, excerpt, signal)
    const goesOn = from < to && source !== node && presence.isOnline(node)
    if (goesOn) from = yield* this.readHeld(node, { ...excerpt, from }, signal)
    if (from < to) throw new BerthError('not-found', `${roster.nameOf(source)} does not hold entry ${from}`)
  }

  /** Returns the index at which it ended. */
  private async *readHeld(
    source: NodeId,
    excerpt: Excerpt,
    signal?: AbortSignal,
  ): AsyncGenerator<Uint8Array[], number> {
    if (source !== this.parts.id) return yield* this.reader.read(source, excerpt, signal)
    let { from } = excerpt
    while (from < excerpt.to) {
      const { lines, next } = await this.slicer.run(() => this.local.excerpt({ ...excerpt, from }))
      if (next <= from) break
      yield lines
      from = next
    }
    return from
  }

  /** A proof of one of this node's entries, under the latest checkpoint that its witnesses will cosign. */
  async prove(index: number): Promise<string> {
    const { id, store, checkpoints, publisher, roster } = this.parts
    const { size, tree } = store.log
    if (index >= size) throw new BerthError('not-found', `this log ends with entry ${size - 1}. See: berth audit log`)
    const covering = (): Checkpoint[] => this.cosigned().filter(({ head }) => head.size > index)
    if (covering().length === 0) await publisher.publish()
    const head = lowest(covering(), (note) => [-note.head.size])?.head ?? checkpoints.latest()
    const cosignatures = covering().flatMap((note) => (note.head.size === head.size ? note.cosignatures : []))
    // A note has room for only some. An auditor's is worth the most, and a former member's nothing.
    const rank = ({ witness }: Cosigned): number => ['peer', 'auditor'].indexOf(roster.member(witness)?.role ?? '')
    const checkpoint = this.noteOf(
      id,
      head,
      cosignatures.toSorted((a, b) => rank(b) - rank(a)),
    )
    return formatProof(tree.line(index), index, tree.inclusion(index, head.size), checkpoint)
  }

  /** This node's checkpoints as its witnesses returned them. */
  private cosigned(): Checkpoint[] {
    const { id, store, publisher, checkpoints, messageSigner } = this.parts
    return [...publisher.confirmed].flatMap(([witness, held]) => {
      if (!held || !store.log.tree.reaches(held.head.size)) return []
      const by = { ...held.cosignature, witness }
      const note = this.noteOf(id, checkpoints.at(held.head.size), [by])
      return isCosigned(messageSigner.identity.verify, note, by) ? [note] : []
    })
  }

  /** Has this node and the others call their witnesses. Returns where their logs ended before that. */
  private async publishAll(others: Member[]): Promise<Map<NodeId, { head: Head }>> {
    const [own, theirs] = await Promise.all([
      this.local.checkpoint(true),
      this.ask(others, getCheckpoint, { publish: true }),
    ])
    return theirs.set(this.parts.id, own)
  }

  /** Calls every member, and leaves out those that fail. */
  private async ask<Body, Answer>(
    members: Member[],
    method: Method<Body, Answer>,
    body: Body,
  ): Promise<Map<NodeId, Answer>> {
    const calls = members.map(async ({ id }) => [id, (await this.parts.caller.call(id, method, body)).body] as const)
    const outcomes = await Promise.allSettled(calls)
    return new Map(outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' ? [outcome.value] : [])))
  }

  private describe(node: NodeId, source: NodeId, head: Head, start?: LogStart): Manifest['logs'][number] {
    const { roster, messageSigner } = this.parts
    const name = roster.nameOf(node)
    const plain = !roster.isOut(node) && !roster.members.some((other) => other.name === name && other.id !== node)
    return {
      node,
      folder: plain ? name : `${name}-${node}`,
      source,
      size: head.size,
      key: `${verifierKey(messageSigner.mesh, node)}\n`,
      checkpoint: formatCheckpoint(this.noteOf(node, head, [])),
      ...(start?.first ? { first: start.first, start: formatStart(start) } : {}),
    }
  }

  private async rosterText(format: string): Promise<string> {
    const { records, messageSigner } = this.parts
    const kinds = await Promise.all((['admission', 'forget', 'fork'] as const).map((kind) => records.scan(kind)))
    return `${[`${format} ${messageSigner.mesh}`, ...kinds.flat().map(({ sealed }) => toBase64(sealed))].join('\n')}\n`
  }

  private isSigned(node: NodeId, head: Head): boolean {
    const { roster, messageSigner } = this.parts
    return (
      roster.known(node) !== undefined && isSignedHead(messageSigner.identity.verify, messageSigner.mesh, node, head)
    )
  }

  private noteOf(node: NodeId, head: Head, cosignatures: Checkpoint['cosignatures']): Checkpoint {
    return { mesh: this.parts.messageSigner.mesh, node, head, cosignatures }
  }
}
