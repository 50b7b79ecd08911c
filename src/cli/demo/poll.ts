import { setTimeout as delay } from 'node:timers/promises'
import { BerthError, messageOf } from '../../util/errors.ts'

export type Truthy<T> = Exclude<T, false | 0 | '' | null | undefined>

export interface Patience {
  timeoutMs: number
  signal?: AbortSignal
}

/** A pause is a tenth of the wait so far, within these bounds. */
const pauseMs = { least: 25, most: 150 }

/** Resolves with the condition's first truthy value. One that throws counts as not yet. */
export async function poll<T>(
  what: string,
  condition: () => T | Promise<T>,
  { timeoutMs, signal }: Patience,
): Promise<Truthy<T>> {
  const beganAtMs = performance.now()
  for (;;) {
    signal?.throwIfAborted()
    let cause: unknown
    try {
      const value = await condition()
      if (value) return value as Truthy<T>
    } catch (error) {
      cause = error
    }
    const waitedMs = performance.now() - beganAtMs
    if (waitedMs > timeoutMs) {
      const why = cause === undefined ? '' : `: ${messageOf(cause)}`
      throw new BerthError('unavailable', `waited ${timeoutMs / 1000} s in vain for ${what}${why}`, { cause })
    }
    await delay(Math.min(Math.max(waitedMs / 10, pauseMs.least), pauseMs.most))
  }
}
