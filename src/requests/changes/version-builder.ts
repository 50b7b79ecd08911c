import { beyondAuthor } from '../../catalog/authors.ts'
import type { Catalog } from '../../catalog/catalog.ts'
import type { Quotas } from '../../catalog/quotas.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Authorship } from '../../model/author.ts'
import { requireFeature } from '../../model/features.ts'
import { isArchiveHash } from '../../model/fields.ts'
import { listsSigner } from '../../model/fit.ts'
import { laterFields } from '../../model/later-fields.ts'
import { slotCountOf } from '../../model/matrix.ts'
import { type Facts, isHost, type Member, type NodeId, requireUse, withArticle } from '../../model/node.ts'
import { revised, runsAgain, withStoredAmounts } from '../../model/revisions.ts'
import { ambiguityOf } from '../../model/schedule-advice.ts'
import { namesOutside } from '../../model/scope.ts'
import { matches } from '../../model/selector.ts'
import type { Spec } from '../../model/spec.ts'
import { archivesOf } from '../../model/template.ts'
import type { Applied } from '../../model/views.ts'
import {
  fixedFieldChanged,
  isReadable,
  type Origin,
  type ReadableWorkload,
  type Template,
  uidOf,
  type Version,
  type Workload,
} from '../../model/workload.ts'
import { randomId } from '../../util/clock.ts'
import { parseDuration } from '../../util/duration.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { canonicalJson, lowest, sha256 } from '../../util/hash.ts'
import type { Authorizer } from '../authorizer.ts'
import type { Author } from '../record-writer.ts'

/** A version that is yet to be signed. */
export interface Draft {
  name: string
  uid: string
  action: 'created' | 'updated' | 'unchanged'
  version: Version
  /** The spec's, or 0. */
  priority: number
  /** The record that is stored already, if nothing changes. */
  sealed?: Uint8Array
  warnings: string[]
  nextRuns?: string[]
  recreates?: Applied['recreates']
  /** Kept once it has been read, since a large batch does not fit in the cache of templates. */
  template?: Template
}

/** A change is refused unless the workload is as its author last saw it. */
export interface Preconditions {
  ifGeneration?: number
  ifUid?: string
}

export interface DraftOptions extends Author, Preconditions {
  /** A job that exists is also restarted, in the same generation. */
  rerun?: boolean
  /** For a dry run: a workload that cannot be changed into the spec is taken to be gone. */
  recreate?: boolean
}

/** Generations count anew when a name is used again, so only the uid tells two such workloads apart. */
export function requireUid(workload: Workload, ifUid: string | undefined): Workload {
  if (ifUid === undefined || ifUid === workload.uid) return workload
  const { name } = workload
  throw new BerthError('conflict', `${name} was deleted and made again, so nothing was changed. See: berth get ${name}`)
}

function requireGeneration(name: string, workload: Workload | undefined, ifGeneration: number | undefined): void {
  const generation = workload?.version.generation ?? 0
  if (ifGeneration === undefined || ifGeneration === generation) return
  if (ifGeneration === 0) {
    throw new BerthError('conflict', `${name} exists. Choose another name, or delete it: berth delete ${name} --wait`)
  }
  const state = workload ? `is at generation ${generation}, not ${ifGeneration}` : 'does not exist'
  throw new BerthError('conflict', `${name} ${state}. See: berth get ${name}`)
}

function requireUploaded(spec: Spec): void {
  const { name, files } = spec
  if (files !== undefined && !isArchiveHash(files)) {
    throw new BerthError('invalid', `${name}: "files" must be the hash of an uploaded folder. "berth apply" does that`)
  }
  if (!archivesOf(spec).every(isArchiveHash)) {
    throw new BerthError('invalid', `${name}: "push" and "seed" must be hashes of uploads. "berth apply" does that`)
  }
}

function isOneOffJob({ kind, schedule }: Spec): boolean {
  return kind === 'job' && !schedule
}

/** For a change that does not make the job run again. */
function warningsAboutJob(before: Spec, spec: Spec): string[] {
  // Combinations that are added do run, and the limits hold at once.
  const rest = (one: Spec): string => canonicalJson({ ...one, matrix: null, parallel: null, maxFailures: null })
  if (!isOneOffJob(spec) || spec.rerun || rest(spec) === rest(before)) return []
  const onlyFailed = slotCountOf(spec) > 1 ? ', with --failed for only the slots that failed' : ''
  const remedy = `To run it again: berth restart ${spec.name}${onlyFailed}`
  return [`a change to a job applies only to tries that are still to come. ${remedy}`]
}

export function unchanged(workload: ReadableWorkload): Draft {
  return { ...updated(workload, workload.version), action: 'unchanged', sealed: workload.sealed }
}

export function updated({ name, uid, template }: ReadableWorkload, version: Version): Draft {
  return { name, uid, action: 'updated', version, priority: template.spec.priority ?? 0, warnings: [] }
}

export interface VersionBuilderComponents {
  env: Environment
  id: NodeId
  roster: Roster
  presence: Presence
  directory: Directory
  catalog: Catalog
  quotas: Quotas
  authorizer: Authorizer
}

/** Works out the version of a workload that a spec would make. It signs and stores nothing, and needs no owner. */
export class VersionBuilder {
  constructor(private readonly components: VersionBuilderComponents) {}

  /** Refuses a workload that is being deleted, or whose spec this release cannot read. */
  changeable(workload: Workload): ReadableWorkload {
    const { uid, name } = workload
    if (this.components.catalog.tombstone(uid)) {
      throw new BerthError('conflict', `${name} is being deleted. Wait for that: berth wait ${name} --for delete`)
    }
    if (this.components.catalog.closings.isClosed(workload)) {
      const why = 'has finished and is past retain.jobs on a peer, so it can only be read or deleted'
      throw new BerthError('conflict', `${name} ${why}. To run it anew, use berth apply or berth run`)
    }
    if (isReadable(workload)) return workload
    throw new BerthError('conflict', `${name} was applied by a later release. Upgrade this node, or use another`)
  }

  /** The generation that applying `spec` would make. `ifGeneration` 0 means that the name must be free. */
  draft(spec: Spec, options: DraftOptions): Draft {
    const { catalog, authorizer } = this.components
    const { name } = spec
    const { user, ifUid, rerun, recreate } = options
    requireUse(authorizer.self, name)
    requireUploaded(spec)
    const named = catalog.named(name)
    // Other nodes have pruned a job that is closed, so its name is free here as it is there.
    const existing = named && !catalog.closings.isClosed(named) ? named : undefined
    if (named) requireUid(named, ifUid)
    else if (ifUid !== undefined) throw new BerthError('conflict', `${name} was deleted, so nothing was changed`)
    if (rerun && !isOneOffJob(spec))
      throw new BerthError('invalid', `${name}: "rerun" is only for a job with no schedule`)
    requireGeneration(name, options.ifGeneration ? named : existing, options.ifGeneration)
    // One that is stored already keeps its meaning, and its author is warned.
    const ambiguity = spec.timezone && spec.timezone !== existing?.template?.spec.timezone && ambiguityOf(spec.timezone)
    if (ambiguity) throw new BerthError('invalid', `${name}: ${ambiguity}`)
    if (!existing) return this.create(spec, user)
    const recreates = recreate && this.whyRecreate(existing, spec)
    if (recreates) return { ...this.create(spec, user), recreates }
    // The names in its "nodes" are not looked up again, since one may have been forgotten.
    if (existing.version.spec !== canonicalJson(spec)) this.requireReaders(spec, existing.origin.nodes)
    return this.update(this.changeable(existing), spec, options)
  }

  private update(workload: ReadableWorkload, spec: Spec, { user, rerun }: DraftOptions): Draft {
    const { catalog, roster } = this.components
    const { name, priority = 0 } = spec
    const { generation, restarts, suspended } = workload.version
    const json = canonicalJson(withStoredAmounts(spec, workload.template.spec))
    const isSame = json === workload.version.spec
    if (isSame && !rerun && !this.adopts(workload)) return unchanged(workload)
    const fixed = this.fixedFieldOf(workload, spec)
    if (fixed) {
      const remedy = `Apply it with --recreate, or delete it first: berth delete ${name} --wait`
      throw new BerthError('conflict', `${name}: "${fixed}" is fixed when a workload is created. ${remedy}`)
    }
    const author = this.authorship(user, generation + 1)
    const isHeld = catalog.releases.isHeld(workload)
    if (rerun || runsAgain(workload, spec)) {
      const change = { spec: json, restarts: restarts + 1, author }
      const restarted = revised(workload, rerun ? 'restart' : 'apply', user, change, isHeld)
      const version = { ...restarted, forgets: roster.out, cancelled: false, suspended: suspended && !rerun }
      return { ...updated(workload, version), priority }
    }
    const version = revised(workload, 'apply', user, { spec: json, restarts, author }, isHeld)
    const warnings = isSame ? [] : warningsAboutJob(workload.template.spec, spec)
    if (spec.matrix && version.cancelled)
      warnings.push(`${name} stays cancelled, and nothing starts. To go on: berth restart ${name} --failed`)
    return { ...updated(workload, version), priority, warnings }
  }

  /** Which of the fields that are fixed with the uid the spec would change, if any. */
  private fixedFieldOf({ origin, template }: ReadableWorkload, spec: Spec): string | undefined {
    const sameNodes =
      String(spec.nodes) === String(template.spec.nodes) || String(this.resolve(spec)) === String(origin.nodes)
    return fixedFieldChanged(origin, spec) ?? (sameNodes ? undefined : 'nodes')
  }

  private whyRecreate(existing: Workload, spec: Spec): Draft['recreates'] {
    const { uid } = existing
    if (this.components.catalog.tombstone(uid)) return { uid }
    const field = this.fixedFieldOf(this.changeable(existing), spec)
    return field === undefined ? undefined : { uid, field }
  }

  /** A Unix user has no key, so the version says how far it narrows this node's rights. Others need say nothing. */
  private authorship(user: string | undefined, generation: number): Authorship | undefined {
    const { kind, scope, hosts } = this.components.authorizer.self
    return kind === 'user' && scope ? { user, scope, hosts, generation } : undefined
  }

  /** Whether to apply the same spec makes one its author: only where the present one keeps it from running, or is out. */
  private adopts(workload: ReadableWorkload): boolean {
    const { roster, directory, authorizer } = this.components
    const { author, origin, template } = workload
    const { self } = authorizer
    if (namesOutside(self, template.spec).length > 0) return false
    if (!roster.known(author.id) || roster.isOut(author.id)) return true
    if (beyondAuthor(roster, workload, template).length > 0) return true
    if (author.id === self.id) return false
    const hosts = (origin.nodes ?? roster.hosts.map(({ id }) => id))
      .filter((host) => matches(directory.labels(host), template.selector))
      .flatMap((host) => directory.facts(host) ?? [])
    const refusing = (id: NodeId): Facts[] =>
      hosts.filter((facts) => !listsSigner(facts, { id, name: roster.nameOf(id) }))
    const [before, after] = [refusing(author.id), refusing(self.id)]
    return after.length < before.length && after.every((facts) => before.includes(facts))
  }

  /** A node of an earlier release can neither own nor run a spec with a field that it does not know. */
  private requireReaders(spec: Spec, pinned: NodeId[] | undefined): void {
    const { roster, directory } = this.components
    const used = [...laterFields(spec)]
    if (used.length === 0) return
    const readers = roster.members.filter(
      (member) => member.role === 'peer' || (isHost(member) && (pinned?.includes(member.id) ?? true)),
    )
    const factsOf = (node: NodeId): Facts | undefined => directory.facts(node)
    for (const [feature, what] of used) requireFeature(feature, readers, factsOf, `${spec.name}: ${what}`)
  }

  private create(spec: Spec, user: string | undefined): Draft {
    const { catalog, roster, presence } = this.components
    const { name, kind, onLost } = spec
    const nodes = this.resolve(spec)
    this.requireReaders(spec, nodes)
    const nonce = randomId(this.components.env.random, 16)
    const origin: Origin = {
      name,
      kind,
      onLost,
      nonce,
      scheduled: spec.schedule !== undefined,
      nodes,
      incarnation: catalog.nextIncarnation(name),
      time: Math.floor(this.components.env.clock.wall()),
      // One owner counts a quota exactly, where several could overshoot it.
      owner: this.firstOwner(this.components.quotas.covering(name)[0]?.prefix ?? nonce),
      lease:
        onLost === 'fence' ? { arbiters: this.arbiters(name, nonce), ms: parseDuration(spec.lostAfter) } : undefined,
    }
    const version: Version = {
      origin: canonicalJson(origin),
      spec: canonicalJson(spec),
      generation: 1,
      author: this.authorship(user, 1),
      change: 'apply',
      user,
      restarts: 0,
      forgets: roster.out,
      suspended: false,
      cancelled: false,
      promoted: 0,
    }
    const away = roster.peers.filter(({ id }) => presence.isQuiet(id))
    const warning = `${away.map((peer) => peer.name).join(', ')} cannot be reached. If "${name}" is created there too, both run until the mesh heals and keeps one`
    const warnings = away.length > 0 ? [warning] : []
    return { name, uid: uidOf(version.origin), action: 'created', version, priority: spec.priority ?? 0, warnings }
  }

  private resolve({ name, nodes }: Spec): NodeId[] | undefined {
    const members = nodes?.map((node) => {
      const member = this.listed(name, node)
      if (isHost(member)) return member.id
      throw new BerthError(
        'invalid',
        `${name}: "nodes" lists ${node}, which is ${withArticle(member.role)} and runs nothing`,
      )
    })
    return members && [...new Set(members)].sort()
  }

  private listed(workload: string, node: string): Member {
    try {
      return this.components.roster.find(node)
    } catch (error) {
      throw error instanceof BerthError
        ? new BerthError(error.code, `${workload}: in "nodes", ${error.message}`)
        : error
    }
  }

  private firstOwner(nonce: string): NodeId {
    const { roster, presence, id } = this.components
    if (this.components.authorizer.node.role === 'peer') return id
    const writable = roster.peers.filter((peer) => presence.isWritable(peer.id))
    const owner = lowest(writable, (peer) => [Number(presence.isQuiet(peer.id)), sha256(nonce + peer.id)])
    if (!owner) throw new BerthError('unavailable', 'no peer can be reached, so nothing was applied. See: berth nodes')
    return owner.id
  }

  /** Picks three peers, reachable ones first, and by hash so that workloads spread over all the peers. */
  private arbiters(name: string, nonce: string): NodeId[] {
    const { roster, presence } = this.components
    if (roster.peers.length < 3) {
      const why = `a majority of three peers decides who may run it, and this mesh has ${roster.peers.length}`
      throw new BerthError(
        'invalid',
        `${name}: "onLost: fence" needs three peers: ${why}. Add peers (berth invite --role peer), or use wait`,
      )
    }
    const ranks = roster.peers.map(({ id }) => `${Number(!presence.isWritable(id))}${sha256(nonce + id)}${id}`)
    return ranks
      .sort()
      .slice(0, 3)
      .map((rank) => rank.slice(-64))
  }
}
