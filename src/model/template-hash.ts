import { canonicalJson, sha256 } from '../util/hash.ts'
import type { containerShape } from './container-spec.ts'
import type { Spec } from './spec.ts'

/**
 * Whether a change of the field takes a new instance. A field added to the spec does not compile until it is here,
 * unless it is a container's, all of which do.
 * Give it no default in the schema: it would then be set in every spec, and an upgrade would restart everything.
 */
const isInTemplate: Record<Exclude<keyof Spec, keyof typeof containerShape>, boolean> = {
  name: false,
  kind: false,
  app: true,
  replicas: false,
  matrix: false,
  parallel: false,
  maxFailures: false,
  command: true,
  files: true,
  image: true,
  env: true,
  secrets: true,
  secretFiles: true,
  ports: true,
  connect: true,
  volumes: true,
  mounts: true,
  resources: true,
  exclusive: true,
  selector: false,
  nodes: false,
  prefer: false,
  spread: false,
  health: true,
  after: false,
  update: false,
  stopGrace: true,
  onLost: false,
  lostAfter: false,
  attached: true,
  timeout: false,
  retries: false,
  rerun: false,
  keepFor: false,
  priority: false,
  schedule: false,
  timezone: false,
  overlap: false,
  catchUp: false,
}

/** These are hashed by position, set or not. Any change to this list changes every hash. */
const positional: readonly (keyof Spec)[] = [
  'command',
  'files',
  'image',
  'env',
  'secrets',
  'ports',
  'connect',
  'volumes',
  'mounts',
  'resources',
  'exclusive',
  'health',
  'stopGrace',
]

/** Other fields are hashed by name, and only if set, so that every release gives a spec without them the same hash. */
export function templateHash(spec: Spec, restarts: number): string {
  const named = (Object.keys(spec) as (keyof Spec)[])
    .filter(
      (name) =>
        (isInTemplate as Record<string, boolean>)[name] !== false &&
        !positional.includes(name) &&
        spec[name] !== undefined,
    )
    .map((name) => [name, spec[name]])
  const parts = [restarts, ...positional.map((name) => spec[name])]
  return sha256(canonicalJson(named.length > 0 ? [...parts, Object.fromEntries(named)] : parts)).slice(0, 24)
}
