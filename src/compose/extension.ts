import {
  type Alternatives,
  accepts,
  alternativesAt,
  alternativesOf,
  choicesOf,
} from '../model/document/alternatives.ts'
import { type SpecInput, specShape } from '../model/spec.ts'
import { isMapping } from '../model/spec-diff.ts'
import type { Section } from './section.ts'
import type { Service } from './service.ts'
import type { Tree } from './tree.ts'

// `x-berth`: Berth's own fields on a service.

const derived: Record<string, string> = {
  name: 'it comes from the names of the project and the service',
  app: 'it is the name of the project',
  ...Object.fromEntries(['files', 'fileMounts', 'volumes'].map((key) => [key, 'use the service\'s "volumes"'])),
  image: 'use the service\'s "image"',
}

const placing = ['nodes', 'selector', 'prefer', 'spread', 'replicas']

function plainValueOf(tree: Tree, schemas: Alternatives): unknown {
  if (tree.kind === 'null') return null
  if (tree.kind === 'list') return tree.items.map((item) => plainValueOf(item, alternativesAt(schemas, 0)))
  if (tree.kind === 'mapping')
    return Object.fromEntries(
      [...tree.entries].map(([key, value]) => [key, plainValueOf(value, alternativesAt(schemas, key))]),
    )
  const takesFlag = accepts(schemas, 'boolean') || choicesOf(schemas).includes(true)
  if (takesFlag && /^(true|false)$/.test(tree.text)) return tree.text === 'true'
  return /^0\d+$/.test(tree.written) ? tree.written : tree.text
}

function deepMerge(base: unknown, over: unknown): unknown {
  if (!isMapping(base) || !isMapping(over)) return over
  return {
    ...base,
    ...Object.fromEntries(Object.entries(over).map(([key, value]) => [key, deepMerge(base[key], value)])),
  }
}

export function applyExtension(service: Service): void {
  const extension = service.section.get('x-berth')
  const { fields } = service
  for (const [key, section] of extension.entries()) {
    section.skip()
    if (!section.tree) continue
    if (Object.hasOwn(derived, key) || key === '__proto__') {
      section.refuse(`cannot be set: ${key === '__proto__' ? 'it is no field' : derived[key]}`)
      continue
    }
    const value = plainValueOf(section.tree, alternativesAt(alternativesOf(specShape), key))
    const isOtherCheck = key === 'health' && isMapping(value) && ('http' in value || 'tcp' in value)
    if (isOtherCheck && isMapping(fields.health)) delete fields.health.command
    fields[key] = key === 'selector' && fields.selector ? `${fields.selector},${value}` : deepMerge(fields[key], value)
    service.origins.set(key, section)
    if (key === 'ports') declarePorts(service, section)
  }
  const { kind, onLost = 'wait', nodes } = fields as Partial<SpecInput>
  service.placesItself = placing.some((key) => extension.get(key).given) || kind === 'system' || onLost !== 'wait'
  if (Array.isArray(nodes) && nodes.length === 1) service.host = nodes[0]
}

function declarePorts(service: Service, ports: Section): void {
  const all = service.fields.ports as Record<string, unknown>
  for (const [name, section] of ports.isMapping ? ports.entries() : []) {
    service.origins.set(`ports.${name}`, section)
    const exposed = service.declared.find((port) => port.name === name)
    const port = all[name]
    if (!isMapping(port)) continue
    if (exposed) port.to ??= exposed.to
    if (!/^\d+$/.test(String(port.to))) continue
    const to = Number(port.to)
    port.to = to
    if (port.protocol !== 'udp' && !service.declared.some((other) => other.to === to))
      service.declared.push({ name, to })
  }
}
