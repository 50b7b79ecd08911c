import type { Launch } from '../host/runtime.ts'
import { tryTo } from '../system/files.ts'
import { brief } from '../system/programs.ts'
import { messageOf } from '../util/errors.ts'
import { runEngine } from './container/engine.ts'
import type { OutputSink, RunContext } from './driver.ts'
import { probeSuffix } from './layout.ts'
import { markVariable, newMark } from './locator.ts'
import { ProcessDriver } from './process/driver.ts'
import { ProcessTree } from './process/tree.ts'
import { type Invocation, inKeepingShell } from './process/variables.ts'
import type { Engine, Setup } from './protocol.ts'
import { Run } from './run.ts'
import type { RunStore } from './run-store.ts'

/** Runs `launch.argv` as the instance would be run, outside its limits. Resolves with what is wrong, if anything. */
export async function probeProcess(
  context: RunContext,
  records: RunStore,
  launch: Launch,
  setup: Setup,
  timeoutMs: number,
): Promise<string | null> {
  let received = ''
  const listen: OutputSink = (_, bytes) => {
    received = (received + bytes.subarray(-200)).slice(-200)
  }
  const driver = new ProcessDriver(
    context,
    { ...launch, cpuMillis: undefined, memoryBytes: undefined },
    setup,
    listen,
    false,
  )
  const id = `${driver.locator.mark}${probeSuffix}`
  const live = { attempt: 0, boot: records.boot, graceMs: 0, trace: driver.locator }
  // A full disk must not make a healthy instance fail its probe.
  const record = (): void => void tryTo(() => records.begin(id, live))
  const { exit } = await new Run(driver, { stopGraceMs: 0, timeoutMs }, record).outcome
  tryTo(() => records.remove(id))
  if (exit.reason === 'Exited' && exit.code === 0) return null
  if (exit.reason === 'TimedOut') return `no answer within ${timeoutMs} ms`
  if (exit.reason === 'StartFailed') return `its command could not start: ${exit.message}`
  return `its command exited with code ${exit.code}${brief(received) && `: ${brief(received)}`}`
}

export async function probeContainer(
  name: string,
  engine: Engine,
  command: Invocation,
  timeoutMs: number,
): Promise<string | null> {
  const mark = newMark()
  try {
    const { argv, env } = inKeepingShell(command)
    const flags = [`${markVariable}=${mark}`, ...Object.keys(env)].map((variable) => `--env=${variable}`)
    await runEngine(engine, ['exec', ...flags, name, ...argv], { env, timeoutMs })
    return null
  } catch (error) {
    // Killing the engine's command leaves what it started in the container.
    await new ProcessTree({ mark, groups: [] }, false).signalAll('SIGKILL')
    return `its command failed: ${messageOf(error)}`
  }
}
