import { hash } from 'node:crypto'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import type { Cosignature, Head } from '../wire/heads.ts'
import type { Identity, Verify } from '../wire/keys.ts'

// Checkpoints as signed notes: c2sp.org/signed-note, c2sp.org/tlog-checkpoint and c2sp.org/tlog-cosignature.

const keyTypes = { log: 0x01, witness: 0x04 } as const

/** The time of a cosignature that vouches for no time. The format reserves 0. */
export const unknownSeconds = 1

export type Tree = Pick<Head, 'size' | 'root'>

export interface Cosigned extends Cosignature {
  witness: NodeId
}

export interface Checkpoint {
  mesh: string
  node: NodeId
  head: Head
  cosignatures: Cosigned[]
}

/** Also the name of the node's keys. It holds the whole key, so a checkpoint says who must have signed it. */
function originOf(mesh: string, node: NodeId): string {
  return `berth/${mesh}/${node}`
}

function parseOrigin(origin: string): { mesh: string; node: NodeId } | undefined {
  const [, mesh, node] = /^berth\/([0-9a-f]{32})\/([0-9a-f]{64})$/.exec(origin) ?? []
  return mesh && node ? { mesh, node } : undefined
}

function typedKey(node: NodeId, type: number): Buffer {
  return Buffer.concat([Buffer.of(type), Buffer.from(node, 'hex')])
}

function keyId(mesh: string, node: NodeId, type: number): Buffer {
  const named = Buffer.concat([Buffer.from(`${originOf(mesh, node)}\n`), typedKey(node, type)])
  return hash('sha256', named, 'buffer').subarray(0, 4)
}

export function verifierKey(mesh: string, node: NodeId): string {
  const id = keyId(mesh, node, keyTypes.log).toString('hex')
  return `${originOf(mesh, node)}+${id}+${typedKey(node, keyTypes.log).toString('base64')}`
}

function textOf(mesh: string, node: NodeId, { size, root }: Tree): string {
  return `${originOf(mesh, node)}\n${size}\n${hexToBase64(root)}\n`
}

function cosignedText(mesh: string, node: NodeId, tree: Tree, seconds: number): Buffer {
  return Buffer.from(`cosignature/v1\ntime ${seconds}\n${textOf(mesh, node, tree)}`)
}

export function signHead(identity: Identity, mesh: string, { size, root }: Tree): Head {
  return { size, root, signature: identity.sign(Buffer.from(textOf(mesh, identity.id, { size, root }))) }
}

export function isSignedHead(verify: Verify, mesh: string, node: NodeId, head: Head): boolean {
  return verify(node, Buffer.from(textOf(mesh, node, head)), head.signature)
}

export function cosign(identity: Identity, mesh: string, node: NodeId, tree: Tree, wallMs: number): Cosignature {
  // A clock may start at 1970.
  const seconds = Math.max(unknownSeconds, Math.floor(wallMs / 1000))
  return { seconds, signature: identity.sign(cosignedText(mesh, node, tree, seconds)) }
}

export function isCosigned(verify: Verify, { mesh, node, head }: Checkpoint, by: Cosigned): boolean {
  return verify(by.witness, cosignedText(mesh, node, head, by.seconds), by.signature)
}

/** Writes the first `limits.noteCosignatures` only. Whoever must keep more writes several notes. */
export function formatCheckpoint({ mesh, node, head, cosignatures }: Checkpoint): string {
  const line = (signer: NodeId, type: number, ...parts: Uint8Array[]): string =>
    `— ${originOf(mesh, signer)} ${Buffer.concat([keyId(mesh, signer, type), ...parts]).toString('base64')}\n`
  const witnesses = cosignatures.slice(0, limits.noteCosignatures).map(({ witness, seconds, signature }) => {
    const time = Buffer.alloc(8)
    time.writeBigUInt64BE(BigInt(seconds))
    return line(witness, keyTypes.witness, time, signature)
  })
  return `${textOf(mesh, node, head)}\n${line(node, keyTypes.log, head.signature)}${witnesses.join('')}`
}

/** Reads a note, and checks every signature in it that is by a key of its mesh. Those of other keys are ignored. */
export function openCheckpoint(verify: Verify, note: string): Checkpoint {
  const [, origin = '', size = '', root = '', lines = ''] =
    /^(.+)\n(0|[1-9]\d{0,14})\n(.{44})\n\n((?:— \S+ \S+\n)+)$/.exec(note) ?? []
  const names = parseOrigin(origin)
  if (!names) throw new BerthError('malformed', "it is not a checkpoint of a node's log")
  const { mesh, node } = names
  const signatureLines = lines.trimEnd().split('\n')
  // An older release writes a line for each witness.
  if (signatureLines.length > limits.members) {
    throw new BerthError('oversized', `it has more than ${limits.members} signatures`)
  }
  let signature: Uint8Array | undefined
  const cosignatures: Cosigned[] = []
  for (const line of signatureLines) {
    const [, name = '', encoded = ''] = line.split(' ')
    const bytes = fromBase64(encoded)
    const signer = parseOrigin(name)?.node
    if (!signer || name !== originOf(mesh, signer)) continue
    const isBy = (type: number, length: number): boolean =>
      bytes.length === length && keyId(mesh, signer, type).equals(bytes.subarray(0, 4))
    if (signer === node && isBy(keyTypes.log, 68)) signature ??= bytes.subarray(4)
    else if (isBy(keyTypes.witness, 76)) {
      cosignatures.push({ witness: signer, seconds: Number(bytes.readBigUInt64BE(4)), signature: bytes.subarray(12) })
    }
  }
  const head = signature && { size: Number(size), root: hashFromBase64(root), signature }
  if (!head || !isSignedHead(verify, mesh, node, head)) throw new BerthError('forged', 'its node did not sign it')
  const checkpoint = { mesh, node, head, cosignatures }
  if (!cosignatures.every((by) => isCosigned(verify, checkpoint, by))) {
    throw new BerthError('forged', 'a cosignature does not match')
  }
  return checkpoint
}

export function hexToBase64(hex: string): string {
  return Buffer.from(hex, 'hex').toString('base64')
}

/** Node's decoder skips what it does not understand, which would let two texts stand for one value. */
export function fromBase64(text: string): Buffer {
  const bytes = Buffer.from(text, 'base64')
  if (bytes.toString('base64') !== text) throw new BerthError('malformed', 'it holds text that is not base64')
  return bytes
}

export function hashFromBase64(text: string): string {
  const bytes = fromBase64(text)
  if (bytes.length !== 32) throw new BerthError('malformed', 'it holds a hash that is not of 32 bytes')
  return bytes.toString('hex')
}
