import { remarkLength } from '../model/fields.ts'
import type { NodeFile } from '../model/node-file.ts'
import { nodeFileRefused, nodeFileWaits } from '../model/node-file-warnings.ts'
import { elide } from '../util/elide.ts'
import { Emitter } from '../util/emitter.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { canonicalJson } from '../util/hash.ts'
import { Mutex } from '../util/mutex.ts'

/** The names of settings, such as `devices` and `allow.exec`. */
export interface Reloaded {
  changed: string[]
  /** These differ in the file, and keep their values until the daemon restarts. */
  needRestart: string[]
}

function settingsOf({ allow, ...rest }: NodeFile): Map<string, string> {
  const allowed = Object.entries(allow).map(([key, value]) => [`allow.${key}`, value] as const)
  const set = [...Object.entries(rest), ...allowed].filter(([, value]) => value !== undefined)
  return new Map(set.map(([key, value]) => [key, canonicalJson(value)]))
}

function differences(a: NodeFile, b: NodeFile): string[] {
  const [first, second] = [settingsOf(a), settingsOf(b)]
  return [...new Set([...first.keys(), ...second.keys()])].filter((key) => first.get(key) !== second.get(key))
}

/** Takes from `read` what a running daemon can change. A setting that is not named here waits for a restart. */
function merged(inForce: NodeFile, read: NodeFile): NodeFile {
  const { labels, capacity, devices, hooks, allow, retain } = read
  const { runtimes: _, ...rules } = allow
  const { runtimes } = inForce.allow
  return { ...inForce, labels, capacity, devices, hooks, retain, allow: { ...rules, ...(runtimes && { runtimes }) } }
}

/** The node file in force, which is replaced whole or not at all. */
export class ReloadableNodeFile {
  /** `current` or `warning` may have changed. */
  readonly changed = new Emitter()
  /** How the file on disk differs from `current`, as of the last reload. */
  warning: string | undefined
  private readonly turns = new Mutex()

  /** Without `read` the daemon was given no file. */
  constructor(
    public current: NodeFile,
    private readonly read?: () => Promise<NodeFile>,
  ) {}

  reload(): Promise<Reloaded> {
    return this.turns.run(async () => {
      if (!this.read) throw new BerthError('conflict', 'the daemon has no node file. Restart it with --config FILE')
      const read = await this.read().catch((cause: unknown) => {
        const [first = ''] = messageOf(cause).split('\n')
        this.warning = `${nodeFileRefused}: ${elide(first, remarkLength / 2)}. Mend it, and there: berth node reload`
        this.changed.emit()
        throw new BerthError('invalid', `${messageOf(cause)}\nThe earlier node file stays in force`, { cause })
      })
      const before = this.current
      this.current = merged(before, read)
      const needRestart = differences(this.current, read)
      this.warning =
        needRestart.length > 0 ? `${nodeFileWaits}: ${needRestart.join(', ')}. Restart its daemon` : undefined
      this.changed.emit()
      return { changed: differences(before, this.current), needRestart }
    })
  }
}
