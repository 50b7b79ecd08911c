import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { readIfPresent } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { recordsDir, workRoot } from '../layout.ts'
import { isMark } from '../locator.ts'
import { networksLock, removeUnusedNetworks } from '../network/app-network.ts'
import { holderSuffix } from '../network/connect-holder.ts'
import type { Engine } from '../protocol.ts'
import { isNoSuchContainer, removeContainer } from './container.ts'
import { runEngine } from './engine.ts'
import { containerWorkDir } from './flags.ts'

function markOf(name: string): string {
  return name.endsWith(holderSuffix) ? name.slice(0, -holderSuffix.length) : name
}

/**
 * Removes this node's containers and networks that no run has any more. Several nodes may share an engine, so a container is this
 * node's only if its working folder is in this state folder. That also holds for those of release 0.1, which have no label.
 */
export class StrayContainers {
  /** For each container of the latest list, the id of its instance, or null if it is not this node's. */
  private ids = new Map<string, string | null>()

  constructor(private readonly dir: string) {}

  /** Resolves with the names of those that it removed. One that cannot be removed holds up no other. */
  async remove(engine: Engine): Promise<string[]> {
    const listed = await runEngine(engine, ['ps', '--all', '--filter=name=berth-', '--format={{.Names}}'])
    const names = listed.split('\n').filter((name) => isMark(markOf(name)))
    const known = this.ids
    this.ids = new Map()
    const removed: string[] = []
    const faults: string[] = []
    for (const name of names) {
      try {
        const id = known.has(name) ? (known.get(name) ?? null) : await this.instanceOf(engine, name)
        this.ids.set(name, id)
        // A run is recorded before its container is made, and until the supervisor has tried to remove that.
        if (id === null || readIfPresent(join(recordsDir(this.dir), id))?.includes(`"mark":"${markOf(name)}"`)) continue
        await removeContainer(engine, name)
        removed.push(name)
      } catch (error) {
        if (!isNoSuchContainer(error)) faults.push(`${name}: ${messageOf(error)}`)
      }
    }
    if (faults.length === 0) return [...removed, ...(await this.removeNetworks(engine))]
    const more = faults.length > 1 ? ` (and ${faults.length - 1} more)` : ''
    throw new BerthError('unavailable', `the engine did not remove ${faults[0]}${more}`)
  }

  /** A node that has never made a network has no lock for them, and need not ask. */
  private async removeNetworks(engine: Engine): Promise<string[]> {
    return existsSync(networksLock(this.dir)) ? removeUnusedNetworks(this.dir, engine) : []
  }

  private async instanceOf(engine: Engine, name: string): Promise<string | null> {
    const mounts: { Source: string; Destination: string }[] | null = JSON.parse(
      await runEngine(engine, ['container', 'inspect', '--format', '{{json .Mounts}}', name]),
    )
    const folder = mounts?.find(({ Destination }) => Destination === containerWorkDir)?.Source
    return folder && dirname(folder) === workRoot(this.dir) ? basename(folder) : null
  }
}
