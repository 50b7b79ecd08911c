import type { Caller } from '../mesh/caller.ts'
import type { NodeId } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import { pause } from '../util/clock.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { hasCode, messageOf } from '../util/errors.ts'
import { prefetch } from '../wire/methods.ts'
import type { Backoffs } from './backoff.ts'
import { type PullLoginParts, pullLoginFor } from './pull-login.ts'
import type { Queue } from './queue.ts'

export interface PrefetchParts extends PullLoginParts {
  env: Environment
  caller: Caller
  backoffs: Backoffs
  queue: Queue
}

const retryMs = 1000

/** Asks a host once to fetch a workload's files and image, and has the workload reconciled when it is time to ask again. */
export function prefetchOn(parts: PrefetchParts, node: NodeId, workload: Workload): void {
  const { env, caller, backoffs, queue } = parts
  const backoff = backoffs.of(workload)
  // On a slow link the specs of outdated generations would queue up ahead of the next `place`.
  if (backoff.fetching.has(node) || backoff.asked.has(node)) return
  backoff.fetching.add(node)
  backoff.asked.add(node)
  const refused = (message: string): void => backoff.refused(node, { reason: 'FetchFailed', message })
  inBackground(env, 'prefetching', async () => {
    const askedAtMs = env.clock.now()
    let pauseMs = 0
    try {
      const login = workload.template?.spec.pullSecret ? await pullLoginFor(parts, node, workload) : undefined
      const { done, failure, receiving } = (await caller.call(node, prefetch, { version: workload.sealed, login })).body
      if (failure) refused(failure)
      else if (done) backoff.fetched.add(node)
      if (!receiving) backoff.receiving.delete(node)
      else {
        backoff.receiving.add(node)
        // Each question carries the whole spec, and must leave most of a thin link to the files.
        pauseMs = 3 * (env.clock.now() - askedAtMs)
      }
    } catch (error) {
      backoff.receiving.delete(node)
      // A lost question says nothing about the download, which goes on.
      if (hasCode(error, 'unreachable', 'no-answer', 'busy')) pauseMs = retryMs
      else refused(messageOf(error))
    }
    backoff.asked.delete(node)
    if (pauseMs > 0) {
      // A newer generation need not wait out the pause.
      queue.add(workload.uid)
      await pause(env.clock, pauseMs)
    }
    backoff.fetching.delete(node)
    queue.add(workload.uid)
  })
}
