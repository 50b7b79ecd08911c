import { rosterFormat } from '../../src/audit/bundle.ts'
import { cosign, formatCheckpoint, signHead, verifierKey } from '../../src/audit/checkpoint.ts'
import { type Event, formatEntry, leafOf, noLeaf } from '../../src/audit/entry.ts'
import { type Edge, grow, rootOf } from '../../src/audit/merkle.ts'
import { sha256 } from '../../src/util/hash.ts'
import { identityFromSeed, meshIdOf } from '../../src/wire/keys.ts'
import { MessageSigner, toBase64 } from '../../src/wire/signing.ts'
import type { Files } from './simulated.ts'

const identityOf = (name: string) => identityFromSeed(Buffer.from(sha256(name), 'hex'))
export const mesh = meshIdOf(identityOf('p').id)
export const subject = { workload: 'web', uid: 'a'.repeat(32), slot: '0' }
export const cosignedAtMs = Date.parse('2026-06-01T12:00:00Z')
export const program = { command: ['serve'] }
export const template = 'b'.repeat(24)

/** A node that holds its own key, and writes whatever a test tells it to. The founder is called `p`. */
export class Scribe {
  readonly messageSigner: MessageSigner
  readonly id: string
  readonly actor: { node: string; id: string }
  readonly lines: Uint8Array[] = []
  retouch = (line: Uint8Array) => line
  private edge?: Edge
  private leaf = noLeaf

  constructor(readonly name: string) {
    this.messageSigner = new MessageSigner(identityOf(name), mesh)
    this.id = this.messageSigner.id
    this.actor = { node: name, id: this.id }
  }

  log(event: Event, wallMs = 0) {
    const index = this.edge?.size ?? 0
    const line = this.retouch(formatEntry(index, this.leaf, wallMs, event))
    this.lines.push(line)
    this.leaf = leafOf(line)
    this.edge = grow(this.edge, this.leaf)
    return { index, hash: this.leaf }
  }

  record(value: object) {
    return toBase64(this.messageSigner.sign('record', value))
  }

  admit({ id, name }: Scribe, role: string) {
    return this.record({ kind: 'admission', node: id, name, role })
  }

  /** Logs a decision, and returns the host's entry for its request. */
  decide(host: Scribe, decision: string, { method = 'place', epoch = 1, wallMs = 0 } = {}): Event {
    const placement = { ...subject, decision, epoch, generation: 1, template }
    const type = method === 'place' ? 'decision.made' : 'decision.unloading'
    const target = { node: host.name, nodeId: host.id }
    const entry = this.log({ type, ...placement, ...program, actor: this.actor, ...target }, wallMs)
    const about = { ...placement, round: 0, try: 1, entry }
    const ticket = { run: template, at: 0 }
    const header = this.messageSigner.sign('request', {
      method,
      to: host.id,
      ticket,
      nonce: decision,
      body: noLeaf,
      about,
    })
    const answer =
      method === 'place' ? ({ type: 'place.accepted', ...program } as const) : ({ type: 'unload.accepted' } as const)
    return { ...answer, ...subject, decision, actor: this.actor, header: toBase64(header) }
  }

  head() {
    return signHead(this.messageSigner.identity, mesh, { size: this.edge?.size ?? 0, root: rootOf(this.edge) })
  }

  checkpoint(...witnesses: Scribe[]) {
    return this.checkpointAt(cosignedAtMs, ...witnesses)
  }

  checkpointAt(wallMs: number, ...witnesses: Scribe[]) {
    const head = this.head()
    const cosignatures = witnesses.map(({ id, messageSigner }) => ({
      witness: id,
      ...cosign(messageSigner.identity, mesh, this.id, head, wallMs),
    }))
    return formatCheckpoint({ mesh, node: this.id, head, cosignatures })
  }
}

export function rosterOf(records: string[]) {
  return `${[`${rosterFormat} ${mesh}`, ...records].join('\n')}\n`
}

export function filesOf(records: string[], scribes: Scribe[], witnessed = ''): Files {
  const logs = scribes.map((scribe) => ({
    folder: scribe.name,
    key: `${verifierKey(mesh, scribe.id)}\n`,
    checkpoint: scribe.checkpoint(),
    events: Buffer.concat(scribe.lines.flatMap((line) => [line, Buffer.from('\n')])),
  }))
  return { roster: rosterOf(records), witnessed, logs }
}
