import type { Catalog } from '../../catalog/catalog.ts'
import type { Secrets } from '../../catalog/secrets.ts'
import type { Records } from '../../mesh/records.ts'
import type { Replication } from '../../mesh/replication.ts'
import { mayUse } from '../../model/node.ts'
import { routesOf } from '../../model/routes.ts'
import { secretsOf } from '../../model/secret.ts'
import type { Spec } from '../../model/spec.ts'
import type { Applied } from '../../model/views.ts'
import { parseOrigin, readTemplate } from '../../model/workload.ts'
import type { Store } from '../../store/store.ts'
import { mapAtOnce } from '../../util/at-once.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import type { Authorizer } from '../authorizer.ts'
import type { NameLocks } from '../name-locks.ts'
import { type GenerationComponents, revisionAt } from '../queries/generations.ts'
import type { Inspector } from '../queries/inspector.ts'
import type { Queries } from '../queries/queries.ts'
import type { Author, RecordWriter } from '../record-writer.ts'
import { nextRunsOf, warningsAbout } from './advice.ts'
import type { BatchWriter } from './batch-writer.ts'
import { checkHosts, type HostCheckComponents } from './host-check.ts'
import { checkQuotas, type QuotaCheckComponents } from './quota-check.ts'
import { checkScope, type ScopeCheckComponents, withProofs } from './scope-check.ts'
import { checkSlots, draftSlotsChange, isForSomeSlots } from './slot-verbs.ts'
import { markDependencies } from './start-order.ts'
import { type StatementComponents, withStatement } from './statements.ts'
import { type Change, dependsOnStatus, draftChange, type VerbComponents } from './verbs.ts'
import {
  type Draft,
  type DraftOptions,
  type Preconditions,
  requireUid,
  type VersionBuilder,
} from './version-builder.ts'
import { checkVolumes, type VolumeCheckComponents } from './volume-check.ts'
import { warnOfTargets } from './workload-names.ts'

export type { Change }

export interface ApplyOptions extends DraftOptions {
  dryRun?: boolean
  /** It may start with empty volumes, although another host has or may have their data. */
  emptyVolumes?: boolean
}

export interface Deleted {
  name: string
  uid: string
  storedOn: number
  peers: number
}

/** Each plan of a dry run is a call to the workload's owner. */
const plansAtOnce = 8
const mostDrafts = 3

export interface ChangesComponents
  extends VerbComponents,
    VolumeCheckComponents,
    HostCheckComponents,
    QuotaCheckComponents,
    GenerationComponents,
    StatementComponents,
    ScopeCheckComponents {
  store: Store
  readSlicer: TimeSlicer
  writeSlicer: TimeSlicer
  batches: BatchWriter
  locks: NameLocks
  records: Records
  replication: Replication
  catalog: Catalog
  secrets: Secrets
  authorizer: Authorizer
  versions: VersionBuilder
  writer: RecordWriter
  queries: Queries
  inspector: Inspector
  env: Environment
}

/** What users do to workloads. Each returns once the change is stored; the owner carries it out. */
export class Changes {
  constructor(private readonly components: ChangesComponents) {}

  /** Applies all of the specs, which `parseSpec` has read, or none. */
  async apply(specs: Spec[], options: ApplyOptions): Promise<Applied[]> {
    const { replication, versions, writeSlicer } = this.components
    const names = new Set<string>()
    for (const { name } of specs) {
      if (names.has(name)) throw new BerthError('invalid', `two workloads are called "${name}". Rename one`)
      names.add(name)
    }
    if (options.recreate && !options.dryRun)
      throw new BerthError('invalid', '"recreate" only checks. Add "dryRun", or use: berth apply --recreate')
    if (!options.dryRun) this.components.store.requireRoom()
    await replication.refresh()
    if (specs.some((spec) => spec.secrets ?? spec.secretFiles ?? spec.pullSecret))
      await this.components.secrets.learnNames()
    const draftAll = async (): Promise<Draft[]> => {
      const drafts = await writeSlicer.map(specs, (spec) => this.checked(versions.draft(spec, options), options.dryRun))
      if (!options.emptyVolumes) await checkVolumes(this.components, drafts)
      await checkHosts(this.components, drafts)
      await checkQuotas(this.components, drafts)
      await warnOfTargets(this.components, drafts)
      return markDependencies(this.components, drafts, options.user)
    }
    // No workload's name has a slash. Of two requests for one host name, the second must see the first.
    const hosts = new Set(specs.flatMap(routesOf).map(({ host }) => `host/${host}`))
    return options.dryRun ? this.explain(await draftAll()) : this.store([...names, ...hosts], draftAll)
  }

  /** `ifGeneration` makes a restart, a promotion or a rollback safe to repeat. */
  async change(name: string, change: Change, { user, ifGeneration, ifUid }: Author & Preconditions): Promise<Applied> {
    const { replication, versions, authorizer, inspector, env } = this.components
    await replication.refresh()
    const before = versions.changeable(authorizer.find(name))
    const inspected = dependsOnStatus(before, change) ? await inspector.one(before) : undefined
    const view = inspected && inspector.view(inspected)
    const wallMs = inspected?.found?.wall ?? Math.floor(env.clock.wall())
    const [applied] = await this.store([name], async () => {
      const workload = versions.changeable(requireUid(authorizer.find(name), ifUid))
      const { generation } = workload.version
      if (ifGeneration !== undefined && ifGeneration !== generation) {
        throw new BerthError(
          'conflict',
          `${name} is at generation ${generation}, not ${ifGeneration}. See: berth get ${name}`,
        )
      }
      const to = change.do === 'rollback' ? change.to : undefined
      const earlier = to === undefined ? undefined : await revisionAt(this.components, workload, to)
      const draft = isForSomeSlots(change)
        ? await draftSlotsChange(this.components, workload, change, user)
        : draftChange(this.components, { workload, change, user, view, wallMs, earlier })
      const drafts = [this.checked(draft)]
      await checkHosts(this.components, drafts)
      await checkQuotas(this.components, drafts)
      const isNewTemplate = !draft.version.slots?.picked && (change.do === 'restart' || change.do === 'rollback')
      return isNewTemplate ? markDependencies(this.components, drafts, user) : drafts
    })
    return applied as Applied
  }

  /** With `force` the name is free at once. Copies on silent hosts are stopped when those return. */
  async delete(name: string, { user, force, ifUid }: Author & { force?: boolean; ifUid?: string }): Promise<Deleted> {
    const { replication, catalog, roster, authorizer, writer } = this.components
    await replication.refresh()
    const { uid, sealed } = await this.components.locks.holding([name], async () => {
      const { uid, version } = requireUid(authorizer.find(name), ifUid)
      // A closed job runs nowhere, and its owner may have pruned it.
      const final = force || catalog.closings.isClosed({ uid })
      const known = final ? undefined : catalog.tombstone(uid)
      const tombstone = { kind: 'tombstone', origin: version.origin, final, user } as const
      return { uid, sealed: known?.sealed ?? (await writer.commit(tombstone)) }
    })
    return { name, uid, storedOn: await writer.replicate([sealed]), peers: roster.peers.length }
  }

  /** Refuses a draft that leaves its scope, and adds what its author should know. */
  private checked(draft: Draft, dryRun?: boolean): Draft {
    const { version, warnings } = draft
    const { self } = this.components.authorizer
    const template = readTemplate(version)
    if (template) checkSlots(this.components, draft, template.spec)
    const outside = checkScope(this.components, draft, dryRun)
    const visible = secretsOf(template).filter((secret) => mayUse(self, secret))
    const missing = visible.flatMap(
      (secret) => (template && this.components.secrets.whyUnusable(secret, template, self)) ?? [],
    )
    const fires = template && !version.suspended && !version.cancelled
    return {
      ...draft,
      template,
      warnings: [
        ...warnings,
        ...outside,
        ...missing,
        ...(fires ? warningsAbout(this.components, parseOrigin(version.origin), template) : []),
      ],
      nextRuns: fires ? nextRunsOf(template.spec, this.components.env.clock.wall()) : undefined,
    }
  }

  private async store(names: string[], draftAll: () => Draft[] | Promise<Draft[]>): Promise<Applied[]> {
    const { locks, writer } = this.components
    const { drafts, signed } = await locks.holding(names, () => this.draftAndWrite(draftAll))
    // An unchanged workload is offered to the peers again, as the same signed bytes, in case the first offer was lost.
    const storedOn = await writer.replicate(signed.concat(drafts.flatMap(({ sealed }) => sealed ?? [])))
    return drafts.map((draft) => this.describe(draft, storedOn))
  }

  private async draftAndWrite(
    draftAll: () => Draft[] | Promise<Draft[]>,
  ): Promise<{ drafts: Draft[]; signed: Uint8Array[] }> {
    const { batches, authorizer } = this.components
    await batches.requireRecovered()
    for (let tries = 1; ; tries++) {
      const drafts = await draftAll()
      // The first of a large batch are placed while the rest are being stored, and must not take a more urgent job's room.
      const changed = drafts.filter(({ action }) => action !== 'unchanged').sort((a, b) => b.priority - a.priority)
      const proved = await withProofs(
        this.components,
        changed.map(({ version }) => version),
      )
      const versions = await this.mapInSlices(proved, (version) => withStatement(this.components, version))
      const updates = changed.filter(({ action }) => action === 'updated')
      const [stale] = (await this.mapInSlices(updates, (draft) => (this.isStale(draft) ? [draft.name] : []))).flat()
      if (!stale) return { drafts, signed: await batches.write(versions, authorizer.self) }
      if (tries === mostDrafts)
        throw new BerthError('conflict', `${stale} keeps being changed elsewhere, so nothing was changed. Try again`)
    }
  }

  /** Another node's change has come while it was drafted. It might lose to that here, and yet be acted on elsewhere. */
  private isStale({ uid, version }: Draft): boolean {
    return (this.components.catalog.get(uid)?.version.generation ?? 0) >= version.generation
  }

  private mapInSlices<T, R>(items: T[], each: (item: T) => R): R[] | Promise<R[]> {
    return items.length <= 1 ? items.map(each) : this.components.writeSlicer.map(items, each)
  }

  private async explain(drafts: Draft[]): Promise<Applied[]> {
    const { queries, readSlicer } = this.components
    const plan = async (draft: Draft): Promise<Applied> => ({
      ...this.describe(draft, 0),
      recreates: draft.recreates,
      plan: await readSlicer.run(() => queries.explainVersion(draft.version)),
    })
    return mapAtOnce(drafts, plansAtOnce, plan)
  }

  private describe(
    { name, uid, action, version: { generation }, warnings, nextRuns }: Draft,
    storedOn: number,
  ): Applied {
    return { name, uid, generation, action, storedOn, peers: this.components.roster.peers.length, warnings, nextRuns }
  }
}
