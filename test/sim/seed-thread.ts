// biome-ignore-all lint/plugin: it waits only between runs
import { setImmediate } from 'node:timers/promises'
import { run } from './run.ts'
import { Stage } from './stage.ts'
import { Violation } from './world.ts'

/** All threads take their seeds from `next`, which they share. */
export interface Batch {
  next: Int32Array
  last: number
  story: boolean
  stacks: boolean
}

export interface Outcome {
  seed: number
  failure?: string
  story?: string
  reached: Map<string, number>
  trace: string
  virtualMs: number
}

export async function runBatch({ next, last, story, stacks }: Batch, report: (outcome: Outcome) => void) {
  if (!stacks) Error.stackTraceLimit = 0
  let error: Error | undefined
  process.on('unhandledRejection', (cause: Error) => {
    error ??= new Error(`a rejection was not handled: ${cause.stack}`)
  })
  for (let seed = Atomics.add(next, 0, 1); seed <= last; seed = Atomics.add(next, 0, 1)) {
    const world = new Stage(seed)
    error = undefined
    await run(world).catch((thrown: Error) => {
      error = thrown
    })
    // A run never returns to the event loop, and only there does Node.js look for such rejections.
    await setImmediate()
    report({
      seed,
      failure: error && describe(seed, error),
      story: story ? world.story() : undefined,
      reached: world.reached,
      trace: world.traceHash(),
      virtualMs: world.nowMs,
    })
  }
}

function describe(seed: number, error: Error): string {
  return error instanceof Violation ? error.message : `seed ${seed}: ${error.stack}`
}
