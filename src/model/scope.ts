import { type Member, mayUse } from './node.ts'
import { mayClaim, routesOf } from './routes.ts'
import type { Spec } from './spec.ts'
import { connectionsOf, secretFilesOf, volumeMountsOf } from './template.ts'

// What each field of a spec can name, and which of those names a scope may use.

export type NameKind = 'workload' | 'app' | 'secret' | 'host' | 'volume' | 'network' | 'archive'

export interface SpecName {
  kind: NameKind
  name: string
  /** What the spec does with it, as the predicate of a sentence. */
  use: string
}

interface Naming extends Omit<SpecName, 'name'> {
  names(spec: Spec): (string | undefined)[]
}

/** Why a field needs no check against the scope. */
type Exemption =
  /** It says nothing of what others have: a number, a switch, or a name that means something only in its own instance. */
  | 'own'
  /** It asks for a part of a host, which the node file's `allow` must grant. */
  | 'granted'
  /** It chooses among hosts or takes their room, which a quota limits. */
  | 'placement'
  /** The registry decides. A host hides an image that was pushed, or pulled with another login: see `ImagePuller`. */
  | 'registry'

const naming = (kind: NameKind, use: string, names: Naming['names']): Naming => ({ kind, use, names })
const secret = (names: Naming['names']): Naming => naming('secret', 'names the secret', names)
const archive = (names: Naming['names']): Naming => naming('archive', 'names the upload', names)

const all = <Field extends string>(why: Exemption, ...fields: Field[]): Record<Field, Exemption> =>
  Object.fromEntries(fields.map((name) => [name, why])) as Record<Field, Exemption>

/** A new field does not compile until it is here, and a new field within one fails test/model/scope.test.ts. */
export const fieldScopes = {
  name: naming('workload', 'is called', ({ name }) => [name]),
  'ports.hosts': naming('host', 'claims', (spec) => routesOf(spec).map(({ host }) => host)),
  secrets: secret(({ secrets }) => Object.values(secrets ?? {})),
  secretFiles: secret((spec) => secretFilesOf(spec).map((file) => file.secret)),
  'secretFiles.secret': secret((spec) => secretFilesOf(spec).map((file) => file.secret)),
  pullSecret: secret(({ pullSecret }) => [pullSecret]),
  connect: naming('workload', 'connects to', (spec) => connectionsOf(spec).map(({ workload }) => workload)),
  after: naming('workload', 'waits for', ({ after }) => after ?? []),
  // The containers of an app share a network.
  app: naming('app', 'is in the app', ({ app }) => [app]),
  volumes: naming('volume', 'mounts the volume', ({ volumes }) => Object.keys(volumes ?? {})),
  networks: naming('network', 'joins the network', ({ networks }) => networks ?? []),
  files: archive(({ files }) => [files]),
  push: archive(({ push }) => [push && String(push)]),
  'volumes.seed': archive((spec) => volumeMountsOf(spec).map(({ seed }) => seed)),
  image: 'registry',
  ...all('granted', 'mounts', 'mounts.from', 'devices', 'devices.from', 'network', 'privileged', 'capAdd'),
  ...all('granted', 'securityOpts', 'sysctls', 'ulimits', 'ulimits.soft', 'ulimits.hard'),
  ...all('placement', 'replicas', 'resources', 'resources.cpu', 'resources.memory', 'exclusive', 'priority'),
  ...all('placement', 'selector', 'nodes', 'prefer', 'spread', 'spread.by', 'spread.max', 'update.stages'),
  ...all('placement', 'matrix', 'parallel', 'resources.count', 'resources.selector'),
  ...all('placement', 'ports', 'ports.port', 'ports.bind', 'ports.protocol'),
  ...all('own', 'kind', 'command', 'args', 'env', 'user', 'groups', 'workdir', 'init', 'tty', 'readOnly', 'labels'),
  ...all('own', 'hostname', 'aliases', 'extraHosts', 'dns', 'dnsSearch', 'fileMounts', 'capDrop', 'ports.to'),
  ...all('own', 'tmpfs', 'tmpfs.to', 'tmpfs.size', 'tmpfs.mode', 'tmpfs.exec', 'shmSize', 'pidsLimit'),
  ...all('own', 'volumes.to', 'volumes.readOnly', 'volumes.path', 'mounts.to', 'mounts.readOnly', 'devices.to'),
  ...all('own', 'secretFiles.to', 'secretFiles.uid', 'secretFiles.gid', 'secretFiles.mode'),
  ...all('own', 'health', 'health.http', 'health.tcp', 'health.command', 'health.port', 'health.every'),
  ...all('own', 'health.restartAfter', 'health.startWithin', 'health.timeout', 'health.failures'),
  ...all('own', 'update', 'update.parallel', 'update.order', 'update.deadline', 'update.rollback'),
  ...all(
    'own',
    'stopSignal',
    'stopGrace',
    'onLost',
    'lostAfter',
    'timeout',
    'retries',
    'maxFailures',
    'rerun',
    'keepFor',
  ),
  'update.maxFailures': 'own',
  ...all('own', 'schedule', 'timezone', 'overlap', 'catchUp'),
  ...all('own', 'attached', 'attached.goneAfter', 'attached.stdin', 'attached.terminal'),
} satisfies Record<keyof Spec, Naming | Exemption> & Record<string, Naming | Exemption>

const namings = Object.values<Naming | Exemption>(fieldScopes).filter((rule) => typeof rule !== 'string')

function namesIn(spec: Spec): SpecName[] {
  return namings.flatMap(({ kind, use, names }) =>
    names(spec).flatMap((name) => (name === undefined ? [] : { kind, name, use })),
  )
}

/** Release 0.1 let any scope use these, so a spec that it accepted keeps them for as long as it stays the same. */
export function wasUnchecked({ kind }: SpecName): boolean {
  return kind === 'volume' || kind === 'network' || kind === 'archive'
}

/** A hash has no prefix, so `mayName` says whether an archive is the scope's. Only the nodes that take uploads know. */
export function namesOutside(
  member: Member,
  spec: Spec | undefined,
  mayName: (archive: string) => boolean = () => true,
): SpecName[] {
  if (!spec || mayUse(member, '')) return []
  return namesIn(spec).filter(({ kind, name }) => {
    if (kind === 'archive') return !mayName(name)
    return kind === 'host' ? !mayClaim(member, name) : !mayUse(member, name)
  })
}

/** What follows the workload's name in a sentence, and the remedy. */
export function describeOutside({ name: who, scope = '', hosts }: Member, { kind, name, use }: SpecName): string {
  if (kind === 'host') {
    const given = hosts?.length ? `only ${hosts.join(', ')}` : 'no host names'
    const grant = 'an invite or token that has --host, or for "hosts" on a shared daemon'
    return `${use} ${name}, and ${who} was given ${given}. Make this change on a peer, or ask for ${grant}`
  }
  if (kind === 'archive') {
    return `${use} ${name}, which was not sent from the scope of ${who}. Name the folder, or write "push: true", and apply it again`
  }
  const remedy =
    kind === 'volume'
      ? `Use a name that starts with "${scope}", or have a peer apply it. To keep the data, see "Volumes" in docs/scopes.md`
      : `${kind === 'secret' ? 'Name one' : 'Use a name'} that starts with "${scope}", or make this change on a peer`
  return `${use} "${name}", outside the scope of ${who}. ${remedy}`
}

/** The narrowest of the scopes that has the name. */
export function scopeOfName(name: string, scopes: string[]): string | undefined {
  return scopes.filter((scope) => scope !== '' && name.startsWith(scope)).sort((a, b) => b.length - a.length)[0]
}
