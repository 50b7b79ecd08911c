import type { Event } from '../audit/entry.ts'
import { authorActor, beyondAuthor } from '../catalog/authors.ts'
import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Request } from '../mesh/server.ts'
import { whyNoRoom } from '../model/fit.ts'
import type { ImagePin } from '../model/image.ts'
import { combinationsOf } from '../model/matrix.ts'
import type { Load } from '../model/node.ts'
import type { NodeFile } from '../model/node-file.ts'
import type { Refusal } from '../model/report.ts'
import { archivesOf, portsOf, runtimeOf } from '../model/template.ts'
import { authorOf, slotLabel, type Template, type Workload } from '../model/workload.ts'
import { placeOnce, unloadLeavesTombstone } from '../protocol/admission.ts'
import { type Epoch, mayAct, refuseStaleEpoch } from '../protocol/epoch.ts'
import type { VersionId } from '../protocol/pruning.ts'
import type { Store } from '../store/store.ts'
import { parseDuration } from '../util/duration.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import type { About } from '../wire/frames.ts'
import { toBase64 } from '../wire/signing.ts'
import { openWorkload } from './assignment.ts'
import { type AuthorCheckParts, whyNotAllowed } from './author-check.ts'
import type { Devices } from './devices/devices.ts'
import { owedFor } from './devices/hooks.ts'
import { type Instance, newInstance, storedOf, subjectOf } from './instance.ts'
import type { Instances } from './instances.ts'
import { pathsOf } from './launch.ts'
import { firstWait } from './preparation.ts'
import { type UserScopeParts, userScopeOf } from './user-scope.ts'
import type { VolumeStates } from './volumes/states.ts'

export interface AdmissionParts extends AuthorCheckParts, UserScopeParts {
  env: Environment
  store: Store
  records: Records
  roster: Roster
  directory: Directory
  catalog: Catalog
  claims: Claims
  nodeFile(): NodeFile
  devices: Devices
  instances: Instances
  volumes: VolumeStates
}

// Drives `protocol/admission.ts`.

const defaultKeepFor = '24h'

type Claiming = Request<{ claim?: Uint8Array }>
type Placing = Request<{
  version: Uint8Array
  previous: boolean
  claim?: Uint8Array
  image?: ImagePin
  avoid?: string[]
}>

/** Checks that the sender owns the highest epoch that this node knows, having raised it to the sender's. */
function checkEpoch({ store, roster, claims }: AdmissionParts, { from, header, body }: Claiming): [About, Epoch] {
  const { about } = header.value
  if (!about) throw new BerthError('malformed', 'the header names no decision')
  const epoch = claims.learn(about.uid, body.claim, true)
  if (!mayAct(from.id, about.epoch, epoch)) {
    throw new BerthError('forbidden', "the claim is not the sender's own to the header's epoch")
  }
  const known = store.epoch(about.uid)
  if (refuseStaleEpoch(known, epoch)) {
    throw new BerthError('stale-epoch', `${roster.nameOf(known.key)} has claimed epoch ${known.counter}`)
  }
  return [about, epoch]
}

function conflict(known: Instance | undefined, about: About): BerthError {
  const why = known?.uid === about.uid ? 'has been used for another request' : 'belongs to another workload'
  return new BerthError('conflict', `the decision id ${why}`)
}

/** Stores the outcome of a `place`, or finds the one that was stored before. Nothing has been started on return. */
export function admitPlace(parts: AdmissionParts, request: Placing, load: Load): Instance {
  const { env, store, roster, instances } = parts
  const { from, header, body } = request
  const [about, epoch] = checkEpoch(parts, request)
  const fingerprint = header.value.body
  const known = instances.find(about.decision)
  const verdict = placeOnce(known && storedOf(known), { ...about, fingerprint })
  if (verdict === 'conflict') throw conflict(known, about)
  if (verdict === 'repeat') return instances.get(about.decision)
  const { workload, template } = openPlaced(parts, request, about, epoch)
  const base = { ...newInstance(about, workload.name, from.id, env.clock.bootId), fingerprint }
  const label = combinationsOf(template?.spec)?.labelOf(about.slot)
  const proof = { ...subjectOf(base), slotLabel: label, actor: roster.actor(from.id), header: toBase64(header.sealed) }
  const refuse = (instance: Instance, refusal: Refusal): Instance =>
    store.commit((tx) => {
      tx.log({ type: 'place.refused', ...proof, ...refusal })
      return instances.put(tx, instance)
    })
  if (verdict === 'too-late') {
    // The row is still the tombstone, so the outcome stays "never started".
    return refuse({ ...instances.get(base.id), fingerprint }, { reason: 'Unloaded', message: 'its unload came first' })
  }
  if (!template) return refuse({ ...base, refusal: unsupported }, unsupported)
  const refusal = whyRefuse(parts, workload, template, load)
  if (refusal) return refuse({ ...base, refusal }, refusal)
  const { scope, refusal: clash } = userScopeOf(parts, { workload, template })
  if (clash) return refuse({ ...base, refusal: clash }, clash)

  return store.commit((tx) => {
    tx.log({ type: 'place.accepted', ...proof, ...describeAccepted(roster, about, workload, template), scope })
    if (beyondAuthor(roster, workload, template).length > 0) parts.earlierRuns.note(tx, workload.uid, template.hash)
    instances.placeRequests.put(tx, base.id, {
      evidence: header.sealed,
      version: body.version,
      previous: body.previous,
    })
    return instances.put(tx, { ...accepted(parts, base, workload, template, body.avoid), pin: body.image, scope })
  })
}

/** What a new `place` asks to run. Throws where nothing is to be stored. A spec of a later release gives no template. */
function openPlaced(
  parts: AdmissionParts,
  { from, body }: Placing,
  about: About,
  epoch: Epoch,
): { workload: Workload; template: Template | undefined } {
  const { instances, catalog } = parts
  const version = (): VersionId => ({ generation: about.generation, hash: sha256(body.version) })
  // No owner waits for it, and nobody would remove its row.
  if (instances.removed.get(about.decision) || catalog.closings.isLate(about.uid, version))
    throw new BerthError('expired', 'the decision is over, and has been pruned')

  const workload = openWorkload(parts, body.version)
  const template = body.previous ? workload.previous : workload.template
  if (workload.uid !== about.uid || (template && template.hash !== about.template)) {
    throw new BerthError('malformed', 'the workload is not the one that the header names')
  }
  if (template?.spec.matrix && !combinationsOf(template.spec)?.labelOf(about.slot)) {
    throw new BerthError('malformed', 'the slot is no combination of the workload')
  }
  if (!mayAct(from.id, about.epoch, epoch, workload.origin.owner)) {
    throw new BerthError('forbidden', `${from.name} does not own ${workload.name}`)
  }
  return { workload, template }
}

/** What the entry of an accepted `place` says will run, and who wrote that. */
function describeAccepted(roster: Roster, about: About, workload: Workload, template: Template): Omit<Event, 'type'> {
  const { spec } = template
  const author = authorOf(workload, template)
  return {
    generation: about.generation,
    try: about.try,
    version: workload.hash,
    author: authorActor(roster, author),
    command: spec.command,
    image: spec.image,
    files: spec.files,
    written: author.generation === about.generation ? undefined : author.generation,
    matrix: combinationsOf(spec)?.valuesOf(about.slot),
    changedBy: roster.actor(workload.signer, workload.version.user),
    volumes: spec.volumes && Object.keys(spec.volumes),
  }
}

const unsupported: Refusal = { reason: 'Unsupported', message: 'the spec is of a later release. Upgrade this node' }

function whyRefuse(parts: AdmissionParts, workload: Workload, template: Template, load: Load): Refusal | undefined {
  const { spec, needs } = template
  const { catalog, directory, roster, devices } = parts
  const { id } = roster.thisNode
  const facts = directory.facts(id)
  const refusal = (reason: string, message: string | undefined | false): Refusal | undefined =>
    message ? { reason, message } : undefined
  const clash = (): boolean => [...parts.instances.takenPorts()].some((port) => needs.ports.includes(port))
  return (
    refusal('Deleted', catalog.tombstone(workload.uid) && 'the workload has been deleted') ??
    refusal('NotAllowed', whyNotAllowed(parts, workload, template)) ??
    refusal('AdapterMissing', !facts?.runtimes.includes(runtimeOf(spec)) && `it has no ${runtimeOf(spec)} runtime`) ??
    refusal('VolumeMoved', parts.volumes.whyRefuse(workload.uid, Object.keys(spec.volumes ?? {}))) ??
    refusal('Cordoned', directory.settings(id).cordoned && 'it is cordoned') ??
    refusal('NotAvailable', needs.ports.length > 0 && clash() && 'a port has been given out as an auto port') ??
    // Its facts and its load leave the devices out where there are very many.
    whyNoRoom({ capacity: facts?.capacity ?? {}, devices: devices.all() }, { ...load, devices: devices.load() }, needs)
  )
}

function accepted(
  parts: AdmissionParts,
  base: Instance,
  workload: Workload,
  { spec, needs }: Template,
  avoid?: string[],
): Instance {
  const nodeFile = parts.nodeFile()
  const devices = parts.devices.grant(needs, avoid)
  const hook = nodeFile.hooks.beforePlace && { name: 'beforePlace' as const, attempt: 0 }
  const owed = owedFor(nodeFile, devices, 'beforePlace')
  const hasHook = hook !== undefined || owed.deviceHooks !== undefined
  const ports = Object.fromEntries(portsOf(spec).flatMap(({ name, port }) => (port === 'auto' ? [] : [[name, port]])))
  const prepares =
    hasHook ||
    spec.image ||
    spec.ports ||
    spec.secrets ||
    spec.connect ||
    spec.secretFiles ||
    archivesOf(spec).length > 0
  return {
    ...base,
    slotLabel: slotLabel(workload, base.slot, (node) => parts.roster.nameOf(node)),
    matrix: combinationsOf(spec)?.valuesOf(base.slot),
    // With nothing to prepare, the write that accepts it also allows its start.
    phase: prepares ? 'preparing' : 'launching',
    detail: firstWait(spec, hasHook),
    recorded: false,
    job: spec.kind === 'job',
    keepForMs: parseDuration(spec.keepFor ?? defaultKeepFor),
    devices,
    devicePaths: Object.keys(devices).length > 0 ? pathsOf(nodeFile, devices) : undefined,
    needs,
    ports,
    hook,
    ...owed,
  }
}

/** Stores an `unload`. For a decision that never came, it leaves a tombstone that refuses the late `place`. */
export function admitUnload(
  parts: AdmissionParts,
  request: Request<{ workload: string; reason: string; claim?: Uint8Array }>,
): Instance {
  const { store, roster, instances, env } = parts
  const { from, header, body } = request
  const [about] = checkEpoch(parts, request)
  const known = instances.find(about.decision)
  const verdict = unloadLeavesTombstone(known && storedOf(known), about)
  if (verdict === 'conflict') throw conflict(known, about)
  if (verdict === 'repeat') return instances.get(about.decision)
  return store.commit((tx) => {
    const stop = { stopping: known?.stopping ?? body.reason, healthy: false, unloadLogged: true }
    const instance =
      verdict === 'tombstone'
        ? instances.put(tx, newInstance(about, body.workload, from.id, env.clock.bootId))
        : instances.update(tx, about.decision, stop)
    const proof = { actor: roster.actor(from.id), header: toBase64(header.sealed) }
    tx.log({
      type: 'unload.accepted',
      ...subjectOf(instance),
      ...proof,
      reason: body.reason,
      known: known !== undefined,
    })
    return instance
  })
}
