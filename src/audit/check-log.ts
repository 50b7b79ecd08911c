import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { collectProblem, type LogFiles, type Problem } from './bundle.ts'
import type { Tree } from './checkpoint.ts'
import type { Entry } from './entry.ts'
import { checkChain } from './hash-chain.ts'
import { Mentions } from './mentions.ts'
import type { Edge } from './merkle.ts'
import type { Receipt } from './receipt.ts'
import { type CheckSignature, Replay } from './replay.ts'
import type { ExportRoster } from './roster.ts'
import type { Signatures } from './signatures.ts'
import { entriesAre, type LogSummary, type VerifyOptions } from './verdict.ts'
import type { Witnesses } from './witnesses.ts'

/** A log whose checkpoint is signed by a member, and whose entries are yet to be read. */
export interface OpenedLog {
  files: LogFiles
  node: NodeId
  head: Tree
  start: Edge | undefined
  /** The same log in the export before. */
  earlier: Receipt['logs'][number] | undefined
  /** There is an export before, and its node was no member yet. */
  isNew: boolean
}

export interface CheckedLog extends OpenedLog {
  summary: LogSummary
  problems: Problem[]
  /** Whether these are the entries that its node signed. If not, nothing below is evidence. */
  signed: boolean
  replay: Replay
  mentions: Mentions
  /** For each log that this one's node has pruned, its own or a mirror, the index up to which. */
  pruned: Map<NodeId, number>
}

export interface LogCheckParts {
  members: ExportRoster
  witnesses: Witnesses
  signatures: Signatures
  options: VerifyOptions
}

/** All that can be checked of a log without the others. */
export async function checkLog(parts: LogCheckParts, log: OpenedLog): Promise<CheckedLog> {
  const { members, witnesses, signatures, options } = parts
  const { files, node, head, start, earlier, isNew } = log
  const name = files.folder
  const first = start?.size ?? 0
  const follows = earlier !== undefined && earlier.size >= first
  const verifiedFrom = follows ? Math.min(first, earlier.verifiedFrom) : first
  const completeness = witnesses.completeness(node, first, head)
  const closed = members.isOut(node)
  const summary: LogSummary = { name, node, entries: head.size, first, verifiedFrom, ...completeness, closed }

  let reading = first
  const forged = new Map<number | undefined, Problem>()
  const checkSignature: CheckSignature = (signature, message) => {
    const index = reading
    signatures.queue(...signature, () => {
      if (forged.size < limits.problemsSought) forged.set(index, { log: name, index, message })
    })
  }
  const replay = new Replay(members, node, checkSignature, first === 0)
  const resumeAt = (size: number): void => {
    if (size === earlier?.size && verifiedFrom < first) replay.resume(earlier.state, verifiedFrom === 0)
  }
  const mentions = new Mentions(members, node, first)
  const pruned = new Map<NodeId, number>()
  const violations: Problem[] = []
  const visit = (entry: Entry, leaf: string): void => {
    reading = entry.index
    collectProblem(violations, { log: name, index: reading }, () => replay.take(entry, leaf))
    resumeAt(reading + 1)
    mentions.take(entry)
    if (entry.type === 'log.pruned') notePruned(members, pruned, entry)
    options.visit?.(entry, summary)
  }
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for await (const chunk of files.events()) {
      yield chunk
      options.progress?.(chunk.length)
      await signatures.keepUp()
    }
  }

  resumeAt(first)
  const before = follows ? [{ size: earlier.size, root: earlier.root, what: 'the earlier export' }] : []
  const knownRoots = [...witnesses.knownRoots(node, first, head), ...before]
  const { signed, fault } = await checkChain(chunks(), start, head, knownRoots, visit)
  await signatures.finish()

  const problems: Problem[] = fault ? [{ log: name, ...fault }] : []
  if (earlier ? !follows : isNew && first > 0) {
    const gap = `${entriesAre(name, earlier?.size ?? 0, first)} in neither export`
    problems.push({ log: name, message: `there is a gap: ${gap}, so the earlier one cannot be compared with this one` })
  }
  // If the node did not sign these entries, their violations are not evidence against it.
  if (signed) problems.push(...forged.values(), ...violations.filter(({ index }) => !forged.has(index)))
  return { ...log, summary, problems, signed, replay, mentions, pruned }
}

function notePruned(members: ExportRoster, pruned: Map<NodeId, number>, entry: Entry): void {
  for (const one of Array.isArray(entry.logs) ? entry.logs : [entry]) {
    const { nodeId, first } = Object(one) as Record<string, unknown>
    if (typeof nodeId !== 'string' || typeof first !== 'number' || !members.has(nodeId)) continue
    pruned.set(nodeId, Math.max(first, pruned.get(nodeId) ?? 0))
  }
}
