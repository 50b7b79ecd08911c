import type { TimeSlicer } from '../../util/time-slicer.ts'

/** `synced` follows the `added` lines for what there is at first. */
export type Change<T> = { type: 'added' | 'changed' | 'removed'; object: T } | { type: 'synced'; omittedJobs?: number }

/** What a watcher has been told, in groups that are replaced one at a time. */
export class Snapshot<T> {
  /** Objects are kept as JSON, which is smaller and is how they are compared. */
  private readonly groups = new Map<string, Map<string, string>>()

  constructor(
    private readonly keyOf: (object: T) => string,
    private readonly slicer: TimeSlicer,
  ) {}

  /** Resolves with what the watcher must be told. */
  async replace(group: string, objects: T[]): Promise<Change<T>[]> {
    const before = this.groups.get(group) ?? new Map<string, string>()
    const now = new Map<string, string>()
    const changes = await this.slicer.map(objects, (object): Change<T>[] => {
      const [key, json] = [this.keyOf(object), JSON.stringify(object)]
      now.set(key, json)
      return before.get(key) === json ? [] : [{ type: before.has(key) ? 'changed' : 'added', object }]
    })
    const gone = [...before].filter(([key]) => !now.has(key))
    const removals = await this.slicer.map(
      gone,
      ([, json]): Change<T> => ({ type: 'removed', object: JSON.parse(json) as T }),
    )
    if (now.size > 0) this.groups.set(group, now)
    else this.groups.delete(group)
    return removals.concat(changes.flat())
  }
}
