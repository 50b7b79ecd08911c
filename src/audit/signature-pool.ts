import { createRequire } from 'node:module'
import { availableParallelism } from 'node:os'
import { Worker } from 'node:worker_threads'
import { lowest } from '../util/hash.ts'
import { publicPrefix } from '../wire/keys.ts'
import { type Batch, signatureThread, type ThreadSettings } from './signature-thread.ts'

/** One thread reads the entries, and cannot keep more than these busy. */
const mostThreads = 8
/** A thread with this many batches is busy. */
export const batchesAhead = 8

interface Thread {
  worker: Worker
  /** For its batches, in order. */
  waiting: { resolve(bad: number[]): void; reject(error: unknown): void }[]
}

/**
 * Threads that check signatures, up to one for each core. Each gets work only while those before it are busy, since
 * one that is not needed would take a core from the thread that reads.
 */
export class SignaturePool {
  readonly size = Math.min(mostThreads, availableParallelism())
  private threads: Thread[] = []

  /** Resolves with the positions of the bad signatures. The batch's bytes are given away. */
  check(batch: Batch): Promise<number[]> {
    const { threads } = this
    const free = threads.find(({ waiting }) => waiting.length < batchesAhead)
    const idlest = threads.length < this.size ? undefined : lowest(threads, ({ waiting }) => [waiting.length])
    const thread = free ?? idlest ?? this.start()
    return new Promise((resolve, reject) => {
      thread.waiting.push({ resolve, reject })
      thread.worker.postMessage(batch, [batch.bytes.buffer])
    })
  }

  async close(): Promise<void> {
    await Promise.all(this.threads.splice(0).map(({ worker }) => worker.terminate()))
  }

  private start(): Thread {
    const workerData: ThreadSettings = { sodium: findSodium(), publicPrefix }
    const resourceLimits = { maxYoungGenerationSizeMb: 2 }
    const worker = new Worker(`(${signatureThread})()`, { eval: true, execArgv: [], workerData, resourceLimits })
    const thread: Thread = { worker, waiting: [] }
    worker.on('message', (bad: number[]) => thread.waiting.shift()?.resolve(bad))
    worker.on('error', (error) => {
      this.threads = this.threads.filter((other) => other !== thread)
      for (const { reject } of thread.waiting.splice(0)) reject(error)
    })
    this.threads.push(thread)
    return thread
  }
}

function findSodium(): string | undefined {
  try {
    return createRequire(import.meta.url).resolve('sodium-native')
  } catch {
    return undefined
  }
}
