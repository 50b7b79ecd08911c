import { remarkLength } from '../model/fields.ts'
import { loginOf } from '../model/registry-login.ts'
import type { Refusal } from '../model/report.ts'
import type { Spec } from '../model/spec.ts'
import { archivesOf, portsOf } from '../model/template.ts'
import type { Store } from '../store/store.ts'
import { elide } from '../util/elide.ts'
import { type Environment, inBackground } from '../util/environment.ts'
import { messageOf } from '../util/errors.ts'
import type { Assignment, VariableProvider } from './assignment.ts'
import { type EndingParts, end } from './ending.ts'
import { byTenths, type OnFetchProgress } from './fetch-progress.ts'
import type { Hooks } from './hooks/hooks.ts'
import { acquireImage, acquirePushed, type ImageParts, loadPushed } from './images.ts'
import { type Instance, owesHook } from './instance.ts'
import type { FileCache, Runtime } from './runtime.ts'
import { type SecretProviderParts, secretValues } from './secrets.ts'

export interface PreparationParts extends EndingParts, ImageParts, SecretProviderParts {
  env: Environment
  store: Store
  files: FileCache
  runtime: Runtime
  variableProviders: VariableProvider[]
}

const hookWait = 'beforePlace is running'

/** What an instance that has just been accepted waits for, if that can take long. */
export function firstWait({ files, image, push, secrets }: Spec, hasHook: boolean): string | undefined {
  const fetches = [
    files && 'fetching its files',
    image && `${push ? 'fetching' : 'pulling'} ${image}`,
    secrets && 'fetching its secrets',
  ]
  return fetches.filter(Boolean).join(', ') || (hasHook ? hookWait : undefined)
}

export async function providedVariables(
  parts: PreparationParts,
  id: string,
  assignment: Assignment,
  signal: AbortSignal,
): Promise<Record<string, string>> {
  const variables: Record<string, string> = {}
  const { spec } = assignment.template
  // It has no tag, so `image prune` takes it whenever it has no container. If it cannot be had, the start says so.
  if (spec.push && parts.instances.get(id).attempt > 0)
    await loadPushed(parts, spec, signal, assignment.workload.sealed).catch(() => {})
  for (const provide of parts.variableProviders)
    Object.assign(variables, await provide(parts.instances.get(id), assignment, signal))
  return variables
}

/** Takes an instance from `preparing` to `launching`, or ends it. Every step may be repeated after a crash. */
export async function prepare(
  parts: PreparationParts,
  hooks: Hooks,
  id: string,
  assignment: Assignment,
  signal: AbortSignal,
): Promise<void> {
  const { store, instances, env } = parts
  let refusal: Refusal | undefined
  try {
    if (!signal.aborted) await acquire(parts, id, assignment, signal)
  } catch (error) {
    refusal = { reason: 'FetchFailed', message: elide(messageOf(error), remarkLength) }
  }
  if (owesHook(instances.get(id)) && !refusal && instances.get(id).detail !== hookWait)
    await store.commitEventually((tx) => instances.update(tx, id, { detail: hookWait }))
  // Also when it is not to run: an earlier daemon may have started it.
  await hooks.run(id, 'beforePlace', refusal ? AbortSignal.abort() : signal)
  await store.commitEventually((tx) => {
    const instance = instances.get(id)
    if (instance.phase === 'ended') return
    refusal = instance.deviceRefusal ?? refusal
    if (refusal || instance.stopping !== undefined) end(parts, tx, id, { refusal })
    else instances.put(tx, { ...instance, phase: 'launching', detail: undefined, bootId: env.clock.bootId })
  })
}

async function acquire(
  parts: PreparationParts,
  id: string,
  assignment: Assignment,
  signal: AbortSignal,
): Promise<void> {
  const { store, instances, runtime, files } = parts
  const { spec } = assignment.template
  await store.durable()
  for (const hash of archivesOf({ ...spec, push: undefined })) {
    await reportingFetch(parts, id, spec, (onProgress) =>
      files.fetch(hash, signal, assignment.workload.sealed, (...bytes) => onProgress('its files', ...bytes)),
    )
  }
  if (spec.push) {
    await reportingFetch(parts, id, spec, (onProgress) =>
      acquirePushed(parts, id, assignment, signal, (layer, layers, ...bytes) =>
        onProgress(`layer ${layer} of ${layers} of ${spec.image}`, ...bytes),
      ),
    )
  } else {
    const login = spec.pullSecret && loginOf(spec, await secretValues(parts, id, assignment, signal))
    await acquireImage(parts, id, spec, signal, login)
  }
  if (spec.files) await files.unpack(spec.files, id)

  for (const { name } of portsOf(spec)) {
    // Another instance may be given the same port while it is being probed.
    while (!Object.hasOwn(instances.get(id).ports, name)) {
      const port = await runtime.pickPort(instances.takenPorts())
      await store.commitEventually((tx) => {
        if (!instances.takenPorts().has(port))
          instances.update(tx, id, { ports: { ...instances.get(id).ports, [name]: port } })
      })
    }
  }
  await providedVariables(parts, id, assignment, signal)
}

/** A slow fetch shows in the instance's report, by tenths, so that its owner does not take it for a stalled update. */
async function reportingFetch(
  parts: PreparationParts,
  id: string,
  spec: Spec,
  fetch: (onProgress: OnFetchProgress) => Promise<void>,
): Promise<void> {
  const { env, store, instances } = parts
  const report = (change: Pick<Instance, 'detail' | 'receiving'>): Promise<void> =>
    store.commitEventually((tx) => {
      if (instances.get(id).phase === 'preparing') instances.update(tx, id, change)
    })
  let reported: Promise<void> | undefined
  await fetch(
    byTenths(env.clock, (detail) => {
      const commit = report({ detail, receiving: true })
      reported = commit
      inBackground(env, 'reporting a fetch', () => commit)
    }),
  )
  await reported
  if (!instances.get(id).receiving) return
  const detail = firstWait({ ...spec, files: undefined }, owesHook(instances.get(id)))
  await report({ detail, receiving: undefined })
}
