import { namePattern } from '../model/fields.ts'
import type { Spec } from '../model/spec.ts'
import { shortNameOf } from '../model/template.ts'
import { quote } from '../util/text.ts'
import { definitionOf, externalName } from './definitions.ts'
import type { Section } from './section.ts'
import type { Service } from './service.ts'

const byName = 'the engine chooses addresses. Reach the service by its name'

function convertNetwork(service: Service, definition: Section, key: string, user: Section): void {
  const external = externalName(definition, key)
  if (external !== undefined) {
    service.add('networks', [external], user)
    definition.ignore({ 'driver driver_opts attachable labels ipam internal': 'the network is external' })
    if (user.get('aliases').given)
      user.get('aliases').warn('are names on the network of the app only, not on an external one')
    return
  }
  const driver = definition.get('driver')
  if (!['bridge', 'overlay', 'default', ''].includes(driver.text() ?? ''))
    driver.refuse('is not supported: Berth makes a bridge. Make the network on the host, and mark it "external"')
  if (definition.get('internal').flag())
    definition
      .get('internal')
      .refuse('is not supported: every container of an app may connect outwards. If that is acceptable, remove it')
  definition.ignore({
    'name driver_opts attachable labels ipam enable_ipv4 enable_ipv6':
      'Berth makes one network for the app, with its own settings',
  })
}

export function convertNetworks(service: Service, top: Section): void {
  const { section } = service
  const [mode, networks, containerName] = [
    section.get('network_mode'),
    section.get('networks'),
    section.get('container_name'),
  ]
  const modeName = mode.text() || 'default'
  if (containerName.text()) containerName.warn('is kept as a name on the network only: Berth names its containers')
  if (modeName === 'host' || modeName === 'none') {
    service.set('network', modeName, mode)
    if (networks.entries().length > 0) networks.refuse('does not go with "network_mode". Remove one')
    return
  }
  if (modeName === 'bridge') mode.warn('is ignored: the container is on the network of its app')
  else if (modeName !== 'default')
    mode.refuse('is not supported: a container has its own network, that of the "host", or "none"')
  if (shortNameOf({ name: service.name, app: service.fields.app } as Spec) !== service.key.toLowerCase())
    service.add('aliases', [service.key], section)
  const alias = containerName.text()?.replace(/^\//, '')
  if (alias && alias !== service.key) service.add('aliases', [alias], containerName)
  const joined = networks.entries()
  for (const [key, user] of joined.length > 0 ? joined : [['default', networks.get('default')] as const]) {
    const definition = key === 'default' ? top.get('networks').get(key) : definitionOf(top, 'networks', key, user)
    if (definition) convertNetwork(service, definition, key, user)
    service.networks.push(key)
    service.add('aliases', user.get('aliases').texts(), user)
    user.unsupported({ 'ipv4_address ipv6_address link_local_ips mac_address': byName })
    user.ignore({ 'priority gw_priority interface_name driver_opts': 'the engine sets up the interface' })
  }
}

function shareNetwork(one: Service, other: Service): boolean {
  return one.networks.some((network) => other.networks.includes(network))
}

export function warnOfMergedNetworks(services: Service[], top: Section): void {
  const joined = services.filter(({ networks }) => networks.length > 0)
  for (const one of joined) {
    const other = joined.find((candidate) => !shareNetwork(one, candidate))
    if (!other) continue
    top
      .get('networks')
      .warn(
        `become one network on each host, so ${one.key} and ${other.key} can reach each other, which in Compose they cannot`,
      )
    return
  }
}

/** Leads each name of a service that may be on another host to its declared ports, over the mesh. */
export function connectAcrossHosts(services: Service[]): void {
  for (const target of services.filter(({ fields }) => fields.kind !== 'job')) {
    const users = services.filter(
      (user) => user !== target && shareNetwork(user, target) && (user.host === undefined || user.host !== target.host),
    )
    if (users.length === 0) continue
    const ports = (target.fields.ports ?? {}) as Record<string, { to?: unknown; protocol?: string }>
    const others = Object.entries(ports).filter(([, port]) => typeof port?.to !== 'number' || port.protocol === 'udp')
    if (target.declared.length === 0) {
      target.section.warn(
        `declares no TCP port, so ${users[0]?.key} may not reach it from another host. List its ports in "expose"`,
      )
      continue
    }
    if (others.length > 0)
      target.section.warn(`is reached from other hosts on single TCP ports only, and not on ${others[0]?.[0]}`)
    for (const { name, to } of target.declared) {
      if (!target.has('ports', name)) target.put('ports', name, { port: 'auto', to }, target.section.get('expose'))
    }
    const targets = target.declared.map(({ name }) => `${target.name}:${name}`)
    const names = [target.key, ...((target.fields.aliases as string[] | undefined) ?? [])].map((name) =>
      name.toLowerCase(),
    )
    for (const name of new Set(names)) {
      if (!namePattern.test(name)) target.section.warn(`cannot be reached as ${quote(name)} from another host`)
      for (const user of namePattern.test(name) ? users : []) {
        if (!user.has('connect', name))
          user.put('connect', name, targets.length === 1 ? targets[0] : targets, user.section)
      }
    }
  }
}
