import { type Exit, succeeded } from '../../model/exit.ts'
import type { Hook } from '../../model/node-file.ts'
import { argvOf } from '../../model/template.ts'
import { parseDuration } from '../../util/duration.ts'
import type { RunKey } from '../runtime.ts'
import { type WaitParts, waitFor } from '../wait-for-exit.ts'

/** How often a hook is run when its end is lost to a reboot or to the death of the supervisor. */
const hookAttempts = 3
const hookStopGraceMs = 2000

export interface HookOutcome {
  exit: Exit
  /** Its end was lost, and it has an attempt left. */
  again: boolean
  /** Absent also if it was cancelled, or has left the node file: its exit is then not judged. */
  failure?: { action: Hook['onFailure']; output?: string; showOutput: boolean }
}

/** Runs one attempt of a hook, or on `signal` stops it. Without `hook` it only waits for what may have been started. */
export async function runHook(
  parts: WaitParts,
  run: RunKey,
  hook: Hook | undefined,
  env: Record<string, string>,
  signal?: AbortSignal,
): Promise<HookOutcome> {
  const { store, runtime } = parts
  await store.durable()
  if (hook && !signal?.aborted) {
    const bare = { ports: [], volumes: {}, mounts: [], devicePaths: [], hasFiles: false, stopGraceMs: hookStopGraceMs }
    const timeoutMs = parseDuration(hook.timeout)
    await runtime.start({ ...run, ...bare, argv: argvOf(hook.command), env, timeoutMs, hook: true })
  }
  const exit = await waitFor(parts, run, signal)
  if (!hook || signal?.aborted || succeeded(exit)) return { exit, again: false }
  const isLost = exit.reason === 'Unknown' || exit.reason === 'NeverStarted'
  if (isLost && run.attempt + 1 < hookAttempts) return { exit, again: true }
  const output = await runtime.outputTail?.(run.id)
  return { exit, again: false, failure: { action: hook.onFailure, output, showOutput: hook.showOutput ?? true } }
}
