import { check, sentenceOf } from '../model/document/check.ts'
import { limits } from '../model/limits.ts'
import type { Spec } from '../model/spec.ts'
import { specSchema } from '../model/spec-rules.ts'
import { describePort, fixedPortsOf } from '../model/template.ts'
import { type Existing, resolveBinds, setFileMounts, setVolumes } from './binds.ts'
import { convertCommand } from './command.ts'
import { convertContainer } from './container.ts'
import { convertEnvironment } from './environment.ts'
import { applyExtension } from './extension.ts'
import { refusal } from './findings.ts'
import { convertHealth } from './health.ts'
import { convertImage } from './image.ts'
import type { Project } from './load.ts'
import { type Bind, convertMounts, type Mounts, type VolumeUse } from './mounts.ts'
import { workloadName } from './names.ts'
import { connectAcrossHosts, convertNetworks, warnOfMergedNetworks } from './networks.ts'
import { convertDependencies, convertKind, dependenciesOf } from './order.ts'
import { convertPorts } from './ports.ts'
import { convertSecrets, type SecretSource } from './secrets.ts'
import { Section } from './section.ts'
import { Service } from './service.ts'

/** Stands for the project's host until one is chosen. */
export const unchosenHost = 'HOST'

export interface Placement extends Existing {
  /** The host of a workload that does not place itself. */
  hostOf(workload: string): string
}

export interface Conversion {
  workloads: { spec: Spec; service: Service }[]
  /** The workloads of services whose profile is not active. */
  inactive: string[]
  secrets: Map<string, SecretSource>
  /** What `fileMounts` come from. */
  sent: Bind[]
  volumes: VolumeUse[]
}

export function onOneHost(host = unchosenHost): Placement {
  return { hostOf: () => host, specs: [], hasVolume: () => false }
}

/** Throws one `invalid` error with a line for each thing that is wrong. Warnings are left in the project's findings. */
export function convert(project: Project, placement: Placement): Conversion {
  const { findings, tree } = project
  const top = new Section(tree, '', tree.at, findings)
  top.get('name').text()
  top.ignore({ version: 'Compose no longer reads it' })
  top.unsupported({ models: 'it needs Docker Compose itself' })
  const { active, inactive } = servicesOf(project, top)
  const services = [...active.values()]
  const known = [...active.keys(), ...inactive]
  const dependencies = services.flatMap((service) => dependenciesOf(service, active, known))
  const mounts: Mounts = { binds: [], volumes: [] }
  const found = { secrets: new Map<string, SecretSource>(), sent: [] as Bind[] }
  for (const service of services) {
    convertKind(service, dependencies)
    convertImage(service, project)
    convertCommand(service)
    convertEnvironment(service, project)
    convertHealth(service)
    convertContainer(service)
    convertNetworks(service, top)
    convertPorts(service)
    convertMounts(service, project, top, mounts)
    convertSecrets(service, project, top, found)
    applyExtension(service)
    if (service.placesItself) continue
    service.host = placement.hostOf(service.name)
    service.set('nodes', [service.host], service.section)
  }
  // A service may run the image that another builds.
  const built = new Set(services.flatMap(({ build, fields }) => (build ? [fields.image] : [])))
  for (const service of services) if (built.has(service.fields.image)) service.set('push', true, service.section)
  convertDependencies(dependencies)
  found.sent.push(...resolveBinds(project, mounts, placement))
  setVolumes(project, mounts.volumes)
  setFileMounts(project, found.sent)
  connectAcrossHosts(services)
  warnOfMergedNetworks(services, top)
  skipUnused(top, inactive.length > 0)
  top.finish()
  findings.throwIfWrong()
  const workloads = services.flatMap((service) => validated(service))
  refuseSharedPorts(workloads)
  findings.throwIfWrong()
  return {
    workloads,
    inactive: inactive.map((key) => workloadName(project.name, key)),
    ...found,
    volumes: mounts.volumes,
  }
}

function servicesOf(project: Project, top: Section): { active: Map<string, Service>; inactive: string[] } {
  const active = new Map<string, Service>()
  const inactive: string[] = []
  const keys = new Map<string, string>()
  const offered = new Set<string>()
  const all = top.get('services').entries()
  if (all.length > limits.composeServices)
    throw refusal(top.get('services').at, `a project may have at most ${limits.composeServices} services. Split it`)
  for (const [key, section] of all) {
    const name = workloadName(project.name, key)
    if (keys.has(name)) section.refuse(`would be the workload ${name}, as ${keys.get(name)} is. Rename one`)
    keys.set(name, key)
    const profiles = section.get('profiles').texts()
    for (const profile of profiles) offered.add(profile)
    if (profiles.length > 0 && !project.profiles.some((profile) => profile === '*' || profiles.includes(profile))) {
      inactive.push(key)
      section.skip()
      continue
    }
    const service = new Service(key, name, section)
    service.set('name', name, section)
    service.set('app', project.name, section)
    active.set(key, service)
  }
  const unknown = project.profiles.find((profile) => !['', '*'].includes(profile) && !offered.has(profile))
  if (unknown) top.get('services').warn(`has none with the profile "${unknown}"`)
  project.findings.throwIfWrong()
  if (active.size > 0) return { active, inactive }
  const remedy = offered.size > 0 ? `Add --profile with one of ${[...offered].join(', ')}` : 'Add one under "services"'
  throw refusal(top.get('services').at, `the project has no active service. ${remedy}`)
}

/** As in Compose, what no service uses is not made. */
function skipUnused(top: Section, mayBeForInactive: boolean): void {
  for (const kind of ['networks', 'volumes', 'secrets', 'configs']) {
    for (const [, definition] of top.get(kind).entries()) {
      if (definition.wasRead) continue
      definition.skip()
      definition.warn(`is ignored: no ${mayBeForInactive ? 'active ' : ''}service uses it`)
    }
  }
}

function validated(service: Service): Conversion['workloads'] {
  const checked = check(specSchema, JSON.parse(JSON.stringify(service.fields)))
  if (!checked.problems) return [{ spec: checked.value, service }]
  for (const problem of checked.problems) {
    const [field, key] = problem.path.map(String)
    const origin = service.origins.get(`${field}.${key}`) ?? service.origins.get(field ?? '') ?? service.section
    origin.refuse(`cannot be converted: the workload's ${sentenceOf(problem, 'spec')}`)
  }
  return []
}

function refuseSharedPorts(workloads: Conversion['workloads']): void {
  const users = new Map<string, string>()
  for (const { spec, service } of workloads) {
    const { host, key, section } = service
    for (const port of host === undefined || spec.kind === 'job' || spec.replicas === 0 ? [] : fixedPortsOf(spec)) {
      const other = (spec.replicas ?? 1) > 1 ? 'its other replicas' : users.get(`${host} ${port}`)
      users.set(`${host} ${port}`, key)
      if (other === undefined) continue
      section
        .get('ports')
        .refuse(`shares ${describePort(port)} with ${other} on one host. Change it, or place them apart with x-berth`)
      break
    }
  }
}
