import { LRUCache } from 'lru-cache'
import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { detached } from '../wire/codec.ts'
import type { Method } from '../wire/methods.ts'

// Every `place` of a generation has the same body. A target keeps a long one, and later requests leave it out.

export const longBodyBytes = 16 * 1024

export function isWorthKeeping(
  { sameBodies = false }: Pick<Method<unknown, unknown>, 'sameBodies'>,
  body: Uint8Array,
): boolean {
  return sameBodies && body.length > longBodyBytes
}

/** The bodies that this node keeps for its callers, by the hashes in their headers. */
export class KeptBodies {
  private readonly bodies = new LRUCache<string, Uint8Array>({
    maxSize: limits.keptBodyBytes,
    sizeCalculation: ({ length }) => length,
  })

  get(caller: NodeId, hash: string): Uint8Array | undefined {
    return this.bodies.get(`${caller} ${hash}`)
  }

  /** Returns whether it is kept now. */
  keep(caller: NodeId, hash: string, body: Uint8Array): boolean {
    const key = `${caller} ${hash}`
    return this.bodies.has(key) || this.bodies.set(key, detached(body)).has(key)
  }
}
