import { hash } from 'node:crypto'
import type { NodeId } from '../model/node.ts'
import { isSoundKey, type Verify, verifyMessage, verifyStrictly } from '../wire/keys.ts'
import { RecentSet } from './recent-set.ts'
import { batchesAhead, SignaturePool } from './signature-pool.ts'

const batchBytes = 128 * 1024
const messageAt = 96
const signaturesKept = 250_000

interface Queued {
  digest: string
  onBad(): void
}

/**
 * Checks the signatures of an export, each of them once. Those in entries are queued, and go to other threads when they
 * fill a batch, so a small export starts none.
 */
export class Signatures {
  /** Good ones, and those that are queued. */
  private readonly seen = new RecentSet<string>(signaturesKept)
  private readonly bad = new Set<string>()
  private readonly pool = new SignaturePool()
  private readonly running: Promise<void>[] = []
  private bytes = Buffer.alloc(0)
  private ends: number[] = []
  private queued: Queued[] = []

  /** For the roster and checkpoints, as `verifyStrictly`. Nothing may be queued. */
  readonly verifyNow: Verify = (signer, message, signature) => {
    const digest = digestOf(Buffer.concat([Buffer.from(signer, 'hex'), signature, message]))
    if (this.seen.has(digest)) return !this.bad.has(digest) && isSoundKey(signer)
    const isGood = verifyStrictly(signer, message, signature)
    if (isGood) this.seen.add(digest)
    return isGood
  }

  /** If it is bad, `onBad` is called by the end of `finish`, unless it is so for an earlier copy that is still queued. */
  queue(signer: NodeId, message: Uint8Array, signature: Uint8Array, onBad: () => void): void {
    const length = messageAt + message.length
    if (this.ends.length > 0 && (this.ends.at(-1) ?? 0) + length > this.bytes.length) this.send()
    if (length > this.bytes.length) this.bytes = Buffer.allocUnsafeSlow(Math.max(batchBytes, length))
    const at = this.ends.at(-1) ?? 0
    this.bytes.write(signer, at, 'hex')
    this.bytes.set(signature, at + 32)
    this.bytes.set(message, at + messageAt)
    const digest = digestOf(this.bytes.subarray(at, at + length))
    if (this.bad.has(digest)) onBad()
    else if (!this.seen.has(digest)) {
      this.seen.add(digest)
      this.ends.push(at + length)
      this.queued.push({ digest, onBad })
    }
  }

  /** Resolves once there is room for more. */
  async keepUp(): Promise<void> {
    while (this.running.length > batchesAhead * this.pool.size) await this.running.shift()
  }

  async finish(): Promise<void> {
    const { bytes, ends, queued } = this
    this.ends = []
    this.queued = []
    for (const [at, one] of queued.entries()) {
      const whole = bytes.subarray(ends[at - 1] ?? 0, ends[at])
      const [signer, signature] = [whole.toString('hex', 0, 32), whole.subarray(32, messageAt)]
      if (!verifyMessage(signer, whole.subarray(messageAt), signature)) this.refuse(one)
    }
    await Promise.all(this.running.splice(0))
  }

  close(): Promise<void> {
    return this.pool.close()
  }

  private send(): void {
    const { bytes, ends, queued } = this
    this.bytes = Buffer.alloc(0)
    this.ends = []
    this.queued = []
    const checked = this.pool.check({ bytes, ends }).then((bad) => {
      for (const at of bad) this.refuse(queued[at] as Queued)
    })
    // It is awaited later, and must not count as unhandled until then.
    checked.catch(() => undefined)
    this.running.push(checked)
  }

  private refuse({ digest, onBad }: Queued): void {
    // One is enough to fail the export, so no more need be remembered than could be shown.
    if (this.bad.size < signaturesKept) this.bad.add(digest)
    onBad()
  }
}

function digestOf(bytes: Uint8Array): string {
  return hash('sha256', bytes, 'binary')
}
