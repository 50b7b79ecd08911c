import { constants } from 'node:os'
import { checkImage, runEngine } from '../container/engine.ts'
import type { Engine } from '../protocol.ts'

/** What an image declares that the engine does not see to alone, since each run is a new container. */
export interface ImageConfig {
  volumes: string[]
  /** As in `SIGQUIT` or `SIGRTMIN+3`, or a number that has no name. */
  stopSignal?: string
}

interface Declared {
  Volumes?: Record<string, unknown> | null
  StopSignal?: string
}

const mostKnown = 64
/** By image id, which is a hash of the configuration. It saves a command of the engine's at each start. */
const known = new Map<string, ImageConfig>()

export async function readImageConfig(engine: Engine, image: string): Promise<ImageConfig> {
  const config = known.get(image) ?? (await inspectConfig(engine, image))
  if (known.size >= mostKnown) known.clear()
  if (/^sha256:[0-9a-f]{64}$/.test(image)) known.set(image, config)
  return config
}

async function inspectConfig(engine: Engine, image: string): Promise<ImageConfig> {
  const text = await runEngine(engine, ['image', 'inspect', '--format', '{{json .Config}}', checkImage(image)])
  const { Volumes, StopSignal }: Declared = JSON.parse(text) ?? {}
  return {
    volumes: Object.keys(Volumes ?? {}),
    stopSignal: StopSignal ? signalName(StopSignal.slice(0, 32)) : undefined,
  }
}

function signalName(given: string): string {
  if (!/^\d+$/.test(given)) return given.toUpperCase().replace(/^(SIG)?/, 'SIG')
  return Object.entries(constants.signals).find(([, number]) => number === Number(given))?.[0] ?? given
}
