import './node20.ts'
import { privateKeyFromRaw, publicKeyFromRaw } from '@libp2p/crypto/keys'
import type { Libp2p, Logger, PeerId } from '@libp2p/interface'
import { noise } from '@libp2p/noise'
import { peerIdFromPublicKey } from '@libp2p/peer-id'
import { createLibp2p, type Libp2pOptions } from 'libp2p'
import { BerthError } from '../../../util/errors.ts'
import { identityFromSeed } from '../../../wire/keys.ts'
import { boundedYamux } from './muxer.ts'
import { noiseCrypto } from './noise.ts'

export const protocols = {
  frames: '/berth/frames/2',
  plainFrames: '/berth/frames/1',
  bypass: '/berth/bypass/1',
  stream: '/berth/stream/1',
} as const

/** For an incoming connection: from its first byte to its keys, and again from there to its stream of frames. */
export const handshakeMs = 10_000

/** libp2p's inner parts, as it hands them to a service. */
type Components = Parameters<NonNullable<Libp2pOptions['services']>[string]>[0]

function ignore(): void {}

/** One for all. libp2p's own makes several loggers for each connection and stream, though they print nothing. */
const silent: Logger = Object.assign(() => {}, { error: ignore, trace: ignore, enabled: false, newScope: () => silent })

/** This node's instance of libp2p. */
export interface Host {
  libp2p: Libp2p
  components: Components
  log: Logger
}

export function nodeOf(peer: PeerId): string {
  return Buffer.from(peer.publicKey?.raw ?? []).toString('hex')
}

export function peerOf(node: string): PeerId {
  if (!/^[0-9a-f]{64}$/.test(node)) throw new BerthError('invalid', `${JSON.stringify(node)} is not a node's key.`)
  return peerIdFromPublicKey(publicKeyFromRaw(Buffer.from(node, 'hex')))
}

/** It has no transport, so it never listens or dials by itself. Connections come to it through `Upgrader`. */
export async function createHost(seed: Uint8Array): Promise<Host> {
  const libp2p = await createLibp2p({
    privateKey: privateKeyFromRaw(Buffer.concat([seed, Buffer.from(identityFromSeed(seed).id, 'hex')])),
    logger: process.env.DEBUG ? undefined : { forComponent: () => silent },
    connectionEncrypters: [noise({ crypto: noiseCrypto })],
    // Noise names these in its handshake, which saves a round trip.
    streamMuxers: [() => boundedYamux('direct')],
    // It would ping every connection. The mesh has its own heartbeats.
    connectionMonitor: { enabled: false },
    connectionGater: { denyInboundEncryptedConnection: (peer: PeerId): boolean => peer.type !== 'Ed25519' },
    services: { inner: (components: Components) => ({ components }) },
  })
  const { components } = libp2p.services.inner
  // For each new connection it would list all the others, in quadratic time. The listener and the mesh bound their number.
  const { connectionPruner } = components.connectionManager as unknown as { connectionPruner: { stop(): void } }
  connectionPruner.stop()
  // The peer store would keep an entry for every key that ever connected.
  libp2p.addEventListener('peer:disconnect', ({ detail }) => void libp2p.peerStore.delete(detail).catch(() => {}))
  return { libp2p, components, log: libp2p.logger.forComponent('berth:socket') }
}
