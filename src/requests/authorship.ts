import type { Catalog } from '../catalog/catalog.ts'
import type { Secrets } from '../catalog/secrets.ts'
import type { IndexEntry } from '../catalog/workload-index.ts'
import type { Roster } from '../mesh/roster.ts'
import * as field from '../model/fields.ts'
import type { Authored } from '../model/membership-views.ts'
import { type NodeId, requireTrusted } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import type { Authorizer } from './authorizer.ts'
import type { WorkloadSelector } from './queries/workload-selector.ts'

export interface AuthorshipComponents {
  roster: Roster
  catalog: Catalog
  secrets: Secrets
  readSlicer: TimeSlicer
  authorizer: Authorizer
  selector: WorkloadSelector
}

/** Finds what one key has written and is still in force, which outlasts that key's place in the mesh. */
export class Authorship {
  constructor(private readonly components: AuthorshipComponents) {}

  /** `name` is a key, or the name or the start of the id of a present or former member. */
  async of(name: string): Promise<Authored> {
    const { roster, secrets, readSlicer, authorizer, selector } = this.components
    requireTrusted(authorizer.self, 'list what others have written')
    const { entries } = await selector.select({ finishedJobs: 0 })
    const id = this.find(name)
    const workloads: Authored['workloads'] = []
    for await (const page of entries) {
      for (const found of await readSlicer.map(page, (entry) => this.describe(entry, id))) workloads.push(...found)
    }
    const set = (await secrets.all()).flatMap(({ value }) => (value.by === id ? value.name : []))
    return { id, name: roster.nameOf(id), out: roster.isOut(id), workloads, secrets: set }
  }

  private describe({ name, uid }: IndexEntry, author: NodeId): Authored['workloads'] {
    const { catalog } = this.components
    const workload = catalog.get(uid)
    if (workload?.author.id !== author || catalog.tombstone(uid) || workload.version.cancelled) return []
    const { origin, version, template } = workload
    return [{ name, uid, kind: origin.kind, schedule: template?.spec.schedule, suspended: version.suspended }]
  }

  /** A name means the member that has it now, and only otherwise one that had it. */
  private find(name: string): NodeId {
    const { roster } = this.components
    if (field.hex32.safeParse(name).success) return name
    const former = roster.out.filter((id) => roster.nameOf(id) === name || (name.length >= 8 && id.startsWith(name)))
    const [only] = former
    if (!only || roster.members.some((member) => member.name === name)) return roster.find(name).id
    if (former.length === 1) return only
    const ids = former.map((id) => id.slice(0, 12)).join(', ')
    throw new BerthError(
      'conflict',
      `${former.length} forgotten nodes were called "${name}". Name one by its id: ${ids}`,
    )
  }
}
