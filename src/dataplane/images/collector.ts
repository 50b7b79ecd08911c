import type { Host } from '../../host/host.ts'
import type { ImageCache } from '../../supervisor/images/cache.ts'
import { type Environment, every } from '../../util/environment.ts'
import { Task } from '../../util/task.ts'

export interface ImageCollectorParts {
  env: Environment
  host: Host
  runtime: { images: Pick<ImageCache, 'removeUnused'> }
}

const sweepEveryMs = 10 * 60_000

/** Removes the images that Berth brought to this host and that no instance has needed for a while. */
export function collectImages({ env, host, runtime }: ImageCollectorParts): void {
  const sweep = async (): Promise<void> => {
    const needed = new Set(host.instances.live().flatMap(({ image }) => image?.pinned ?? []))
    await runtime.images.removeUnused(needed, (image) => env.diagnostics.info({ image }, 'removed an unused image'))
  }
  const task = new Task(env, 'removing unused images', sweep, { firstMs: sweepEveryMs, capMs: sweepEveryMs })
  every(env, sweepEveryMs, 'removing unused images', () => task.wake())
  void task.wake()
}
