export interface ThreadSettings {
  /** The path of `sodium-native`, if it is installed. */
  sodium: string | undefined
  publicPrefix: string
}

/** Signatures one after another, each as its key (32 bytes), itself (64) and its message. */
export interface Batch {
  bytes: Uint8Array<ArrayBuffer>
  ends: number[]
}

interface Sodium {
  crypto_sign_verify_detached(signature: Uint8Array, message: Uint8Array, key: Uint8Array): boolean
}

/**
 * The program of a thread, which answers each batch with the positions of its bad signatures. It is started from its
 * text, so that it needs no file of its own in a bundle, and so it may use no value from outside itself.
 */
export function signatureThread(): void {
  const { parentPort, workerData } = process.getBuiltinModule('node:worker_threads')
  const { createPublicKey, verify } = process.getBuiltinModule('node:crypto')
  const settings = workerData as ThreadSettings
  let sodium: Sodium | undefined
  try {
    if (settings.sodium)
      sodium = process.getBuiltinModule('node:module').createRequire(settings.sodium)(settings.sodium)
  } catch {
    // It has no build for this machine.
  }
  let last: { id: string; key: ReturnType<typeof createPublicKey> } | undefined
  const isGood = (bytes: Buffer): boolean => {
    const [key, signature, message] = [bytes.subarray(0, 32), bytes.subarray(32, 96), bytes.subarray(96)]
    // libsodium takes half the time of OpenSSL, which the nodes use. It accepts less, so OpenSSL checks its refusals.
    if (sodium?.crypto_sign_verify_detached(signature, message, key)) return true
    const id = key.toString('hex')
    if (last?.id !== id) {
      const der = Buffer.from(settings.publicPrefix + id, 'hex')
      last = { id, key: createPublicKey({ key: der, format: 'der', type: 'spki' }) }
    }
    return verify(null, message, last.key, signature)
  }
  parentPort?.on('message', ({ bytes, ends }: Batch) => {
    const all = Buffer.from(bytes.buffer)
    parentPort.postMessage(ends.flatMap((end, at) => (isGood(all.subarray(ends[at - 1] ?? 0, end)) ? [] : at)))
  })
}
