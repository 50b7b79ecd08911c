import { isShuttingDown } from '../../system/systemd.ts'
import type { Engine } from '../protocol.ts'
import { type ContainerState, inspectContainer } from './container.ts'
import { runEngine } from './engine.ts'

// A program that handles its stop signal may exit with 0, so a container's exit code does not say who ended it.

export const engineStopped = 'the container engine stopped answering'
/** Docker keeps 256. A few may come after the time that was asked for. */
const keptEvents = 200

interface EngineEvent {
  Action?: string
  Actor?: { Attributes?: { signal?: string } }
}

/** What ended a container that has exited, if that was not its own program. */
export async function whatInterrupted(
  engine: Engine,
  name: string,
  state: ContainerState,
): Promise<string | undefined> {
  // systemd may stop a container's scope by itself, and come to the supervisor only much later.
  if (await isShuttingDown()) return 'the machine was shutting down'
  // podman has no daemon whose restart would end containers.
  if (state.OciVersion !== undefined) return undefined
  const ask = (): Promise<string | undefined> => askDocker(engine, name)
  try {
    return await ask().catch(ask)
  } catch {
    // One that answers everything else has no events to give, as behind a proxy that bars them.
    return inspectContainer(engine, name).then(
      () => undefined,
      () => engineStopped,
    )
  }
}

/** Docker says nothing of it in a container's state, but keeps its latest events for as long as it runs. */
async function askDocker(engine: Engine, name: string): Promise<string | undefined> {
  const list = async (...flags: string[]): Promise<string[]> => {
    const until = `--until=${((Date.now() + 1) / 1000).toFixed(3)}`
    return (await runEngine(engine, ['events', '--since=1', until, ...flags])).split('\n').filter(Boolean)
  }
  const events = (await list(`--filter=container=${name}`, '--format={{json .}}')).map(
    (line): EngineEvent => JSON.parse(line),
  )
  // Other signals, such as SIGHUP, are sent to a program that is to go on.
  const ends = ({ Action, Actor }: EngineEvent): boolean =>
    Action === 'stop' || (Action === 'kill' && ['2', '3', '9', '15'].includes(Actor?.Attributes?.signal ?? ''))
  if (events.some(ends)) return 'the container engine stopped it'
  if (events.some(({ Action }) => Action === 'die')) return undefined
  // On a busy engine, later events may have pushed this container's out.
  return (await list('--format={{.Type}}')).length < keptEvents ? 'the container engine restarted' : undefined
}
