import { posix } from 'node:path'
import { sha256 } from '../util/hash.ts'
import { definitionOf, externalName } from './definitions.ts'
import type { Project } from './load.ts'
import { type Bind, targetOf } from './mounts.ts'
import { isWithin, nameFrom, outsideRemedy } from './names.ts'
import type { Section } from './section.ts'
import type { Service } from './service.ts'

/** Where `apply` finds a secret's value. */
export type SecretSource = { section: Section } & (
  | { from: 'file'; path: string }
  | { from: 'variable'; name: string }
  | { from: 'content'; text: string }
  | { from: 'mesh' }
)

function sourceOf(project: Project, section: Section, kind: string): SecretSource | undefined {
  section.ignore({ labels: 'a secret has only a name and a value' })
  section.unsupported({ 'driver driver_opts template_driver': 'give "file" or "environment"' })
  const [file, name] = [section.get('file').text(), section.get('environment').text()]
  const text = kind === 'configs' ? section.get('content').text() : undefined
  if ([file, name, text].filter((given) => given !== undefined).length !== 1)
    return section.refuse(`needs one of "file", "environment"${kind === 'configs' ? ', "content"' : ''} and "external"`)
  if (file !== undefined) return { section, from: 'file', path: project.pathOf(section.get('file'), file) }
  return name === undefined ? { section, from: 'content', text: text ?? '' } : { section, from: 'variable', name }
}

/** A config that is a plain file is sent like a read-only mount. Any other, and every secret, is a Berth secret. */
export function convertSecrets(
  service: Service,
  project: Project,
  top: Section,
  found: { secrets: Map<string, SecretSource>; sent: Bind[] },
): void {
  for (const kind of ['secrets', 'configs']) {
    const uses = service.section
      .get(kind)
      .items()
      .map((section) => {
        const key = (section.isMapping ? section.get('source') : section).required() ?? ''
        const to = posix.resolve(
          kind === 'secrets' ? '/run/secrets' : '/',
          (section.isMapping && section.get('target').text()) || key,
        )
        const access = section.isMapping
          ? { uid: section.get('uid').number(), gid: section.get('gid').number(), mode: section.get('mode').mode() }
          : {}
        return [targetOf(to), { section, key, access }] as const
      })
    for (const [to, { section, key, access }] of new Map(uses)) {
      const definition = definitionOf(top, kind, key, section)
      if (!definition) continue
      const external = externalName(definition, key)
      const source = external ? ({ section: definition, from: 'mesh' } as const) : sourceOf(project, definition, kind)
      if (!source) continue
      if (kind === 'configs' && source.from === 'file' && Object.values(access).every((value) => value === undefined)) {
        if (!project.options.allowOutside && !isWithin(source.path, project.dir))
          definition.refuse(`names ${project.shown(source.path)}, which ${outsideRemedy}`)
        found.sent.push({ service, section, to, readOnly: true, source: source.path, mustExist: true })
        continue
      }
      if (!external) definition.ignore({ name: 'it is named after its project and key' })
      const secret = nameFrom(external ?? `${project.name}-${key}${kind === 'configs' ? '.config' : ''}`)
      const other = found.secrets.get(secret)
      if (other && other.section !== definition && !(external && other.from === 'mesh'))
        definition.refuse(`would have the same name as ${other.section.path}. Rename one`)
      found.secrets.set(secret, source)
      let name = nameFrom(key)
      for (let copy = 2; service.has('secretFiles', name); copy++) name = nameFrom(`${key}-${copy}`)
      service.put('secretFiles', name, { secret, to, ...access, mode: access.mode ?? '0444' }, section)
      // So that a change of it is a change of the workload, as in Compose.
      if (source.from === 'content')
        service.put('labels', `compose.config.${name}`, sha256(source.text).slice(0, 16), section)
    }
  }
}
