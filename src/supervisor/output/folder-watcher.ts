import { existsSync, type FSWatcher, watch } from 'node:fs'
import { dirname } from 'node:path'
import { tryTo } from '../../system/files.ts'

/** Only where the kernel has no watch to spare. */
const pollMs = 50

/** Wakes a follower when a folder changes or appears, or when a signal aborts. */
export class FolderWatcher {
  private watcher: FSWatcher | undefined
  private watched: string | undefined
  private changed = false
  private wake: (() => void) | undefined

  constructor(
    private readonly folder: string,
    private readonly signals: (AbortSignal | undefined)[],
  ) {
    for (const signal of signals) signal?.addEventListener('abort', this.onChange)
  }

  /** One event is enough until the next `arm`, and a busy writer's flood of them would hold up the event loop. */
  private readonly onChange = (): void => {
    this.unwatch()
    this.changed = true
    this.wake?.()
  }

  arm(): void {
    this.changed = false
    if (this.watched === this.folder) return
    const nearest = (): string | undefined =>
      [this.folder, dirname(this.folder), dirname(dirname(this.folder))].find((path) => existsSync(path))
    const path = nearest()
    if (!path || path === this.watched) return
    this.unwatch()
    tryTo(() => {
      this.watcher = watch(path, this.onChange).on('error', this.onChange)
      this.watched = path
    })
    this.changed = nearest() !== path
  }

  async next(): Promise<void> {
    if (this.changed) return
    const timer = this.watcher ? undefined : setTimeout(this.onChange, pollMs)
    await new Promise<void>((resolve) => {
      this.wake = resolve
    })
    clearTimeout(timer)
  }

  close(): void {
    this.unwatch()
    for (const signal of this.signals) signal?.removeEventListener('abort', this.onChange)
  }

  private unwatch(): void {
    this.watcher?.close()
    this.watcher = undefined
    this.watched = undefined
  }
}
