import { hash } from 'node:crypto'
import { limits } from '../model/limits.ts'
import type { Actor } from '../model/node.ts'
import type { DecisionState } from '../protocol/decision.ts'
import type { Phase } from '../protocol/handover.ts'

export const entryVersion = 1

export type EntryType =
  | 'workload.applied'
  | 'workload.stated'
  | 'workload.superseded'
  | 'workload.released'
  | 'workload.deleted'
  | 'workload.removed'
  | 'workload.pruned'
  | 'jobs.closed'
  | 'decisions.pruned'
  | 'instances.pruned'
  | 'owner.changed'
  | 'owner.surveyed'
  | 'decision.made'
  | `decision.${Exclude<DecisionState, 'sent'>}`
  | 'image.pinned'
  | 'place.accepted'
  | 'place.refused'
  | 'unload.accepted'
  | 'instance.started'
  | 'instance.exited'
  | 'instance.fenced'
  | 'instance.collected'
  | 'hook.finished'
  | 'device.changed'
  | 'invite.created'
  | 'invite.revoked'
  | 'token.created'
  | 'token.revoked'
  | 'node.admitted'
  | 'node.flagged'
  | 'node.accepted'
  | 'node.changed'
  | 'node.reloaded'
  | 'node.reset'
  | 'node.forgotten'
  | 'quota.changed'
  | 'secret.changed'
  | 'secret.delivered'
  | 'access.granted'
  | 'exec.started'
  | 'exec.exited'
  | 'volume.deleted'
  | 'volume.exported'
  | 'volume.imported'
  | 'volume.seeded'
  | `volume.${Exclude<Phase, 'taking'>}`
  | 'requests.refused'
  | 'strangers.refused'
  | 'log.forked'
  | 'log.pruned'

/** What is passed to `tx.log`. SPEC.md lists each type's further fields. */
export interface Event {
  type: EntryType
  workload?: string
  uid?: string
  decision?: string
  actor?: Actor
  [field: string]: unknown
}

export interface Entry extends Event {
  v: number
  index: number
  prev: string
  time: string
}

/** The `prev` of a log's first entry. */
export const noLeaf = '0'.repeat(64)

export function formatEntry(index: number, prev: string, wallMs: number, event: Event): Uint8Array {
  return Buffer.from(JSON.stringify({ v: entryVersion, index, prev, time: new Date(wallMs).toISOString(), ...event }))
}

/** Its first byte stays 0, the prefix of a leaf. */
const scratch = Buffer.alloc(4096)
/** Its beginnings, by length. Making one for each line would take a sixth of the time. */
const views = Array<Uint8Array | undefined>(scratch.length)

/** The RFC 6962 leaf hash of a line without its line end, in hex. */
export function leafOf(line: Uint8Array): string {
  const { length } = line
  if (length >= scratch.length) return hash('sha256', Buffer.concat([scratch.subarray(0, 1), line]), 'hex')
  scratch.set(line, 1)
  views[length] ??= scratch.subarray(0, length + 1)
  return hash('sha256', views[length], 'hex')
}

/** `JSON.stringify` recurses, and a longer line could be deep enough to overflow the stack. */
const shallowBytes = 2048

function isShallow(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return true
  return levels > 0 && Object.values(value).every((inner) => isShallow(inner, levels - 1))
}

/** Undefined if the line lacks the fields that every entry has. Its other fields are whatever its node wrote. */
export function parseEntry(line: Buffer): Entry | undefined {
  try {
    const entry = JSON.parse(line.toString()) as Entry
    const texts = typeof entry.prev === 'string' && typeof entry.time === 'string' && typeof entry.type === 'string'
    const shallow = line.length < shallowBytes || isShallow(entry, limits.nesting)
    return texts && shallow && typeof entry.index === 'number' ? entry : undefined
  } catch {
    return undefined
  }
}
