import { constants } from 'node:os'
import type { Section } from './section.ts'
import { formatMs, formatSize, type Service } from './service.ts'

// The keys of a service that are settings of its container, and those that Berth has nothing for.

const ignored = {
  logging: 'Berth keeps the output. See: berth logs',
  'attach stdin_open': 'nothing attaches to the container',
  develop: 'Berth does not watch files',
  annotations: 'they are not passed to the engine',
  'cpu_shares cpu_count cpu_percent cpu_period cpu_quota cpu_rt_runtime cpu_rt_period cpuset':
    'Berth limits CPU by "cpus" alone',
  'mem_reservation memswap_limit mem_swappiness oom_kill_disable oom_score_adj':
    'Berth limits memory by "mem_limit" alone',
  'blkio_config storage_opt': 'Berth does not limit disks',
  'dns_opt domainname': 'the resolver gets "dns" and "dns_search" alone',
  isolation: 'it is for Windows',
}

const unsupported = {
  'pid uts cgroup cgroup_parent userns_mode': 'every container has namespaces and a cgroup of its own',
  device_cgroup_rules: 'name each device in "devices"',
  gpus: 'name the GPU\'s device files in "devices"',
  mac_address: 'the engine chooses the address',
  volumes_from: 'name the same volumes in both services',
  external_links: 'join that container\'s network, as an "external" one',
  'pre_start post_start pre_stop': 'Berth runs no hook in a container. Put it in the entrypoint',
  'provider models use_api_socket credential_spec': 'it needs Docker Compose itself',
}

export function convertContainer(service: Service): void {
  const { section } = service
  const copy = (field: Parameters<Service['set']>[0], key: string, read: (from: Section) => unknown): void =>
    service.set(field, read(section.get(key)), section.get(key))
  const text = (from: Section): string | undefined => from.text() || undefined
  const flag = (from: Section): true | undefined => from.flag() || undefined
  const capabilities = (from: Section): string[] => from.texts().map((name) => name.toUpperCase().replace(/^CAP_/, ''))

  copy('user', 'user', (from) =>
    from.text() === ':' ? from.warn('is empty, so it is that of the image') : text(from)?.replace(/:$/, ''),
  )
  copy('groups', 'group_add', (from) => from.texts())
  copy('workdir', 'working_dir', text)
  copy('hostname', 'hostname', text)
  copy('init', 'init', flag)
  copy('tty', 'tty', flag)
  copy('readOnly', 'read_only', flag)
  copy('privileged', 'privileged', flag)
  copy('capAdd', 'cap_add', capabilities)
  copy('capDrop', 'cap_drop', capabilities)
  copy('securityOpts', 'security_opt', (from) => from.texts().map((option) => option.replace(/^([\w-]+):/, '$1=')))
  copy('shmSize', 'shm_size', (from) => formatSize(from.bytes()))
  copy('pidsLimit', 'pids_limit', (from) => from.number() || undefined)
  copy('dns', 'dns', (from) => from.texts())
  copy('dnsSearch', 'dns_search', (from) => from.texts().filter((name) => name !== '.' || from.warn('"." is ignored')))
  copy('stopSignal', 'stop_signal', signalOf)
  copy('stopGrace', 'stop_grace_period', (from) => (from.ms() === undefined ? undefined : formatMs(from.ms() ?? 0)))
  copy('devices', 'devices', (from) => [
    ...new Map(
      from
        .items()
        .flatMap(deviceOf)
        .map((one) => [one.to, one]),
    ).values(),
  ])
  convertMappings(service)
  refuseUnusual(section.get('ipc'), /^(private|shareable|)$/, 'its own. For more shared memory, use "shm_size"')
  refuseUnusual(section.get('runtime'), /^(runc|)$/, "the engine's usual runtime")
  section.ignore(ignored)
  section.unsupported(unsupported)
  convertResources(service)
}

function convertMappings(service: Service): void {
  const { section } = service
  for (const [name, value] of section.get('sysctls').entries()) service.put('sysctls', name, value.required(), value)
  for (const [name, value] of section.get('extra_hosts').entries())
    service.put('extraHosts', name, value.required()?.replace(/^\[(.*)\]$/, '$1'), value)
  for (const [name, value] of section.get('ulimits').entries()) {
    const limit = value.isMapping
      ? { soft: value.get('soft').number(), hard: value.get('hard').number() }
      : value.number()
    service.put('ulimits', name, limit, value)
  }
}

function refuseUnusual(section: Section, usual: RegExp, what: string): void {
  if (!usual.test(section.text() ?? '')) section.refuse(`is not supported: every container has ${what}`)
}

function signalOf(section: Section): string | undefined {
  const given = section.text()?.toUpperCase()
  const named = Object.entries(constants.signals).find(([, number]) => String(number) === given)?.[0]
  return given ? (named ?? given.replace(/^(SIG)?/, 'SIG')) : undefined
}

function deviceOf(item: Section): { from: string; to: string }[] {
  const [from = '', second, third] = item.isMapping
    ? [item.get('source').required(), item.get('target').text(), item.get('permissions').text()]
    : (item.required() ?? '').split(':')
  const [to = from, access = 'rwm'] = second && /^[rwm]+$/.test(second) ? [from, second] : [second, third]
  if (!access.includes('r') || !access.includes('w'))
    return item.refuse('is not supported: a device is given for reading and writing') ?? []
  return [{ from, to }]
}

function convertResources(service: Service): void {
  const { section } = service
  const deploy = section.get('deploy')
  const resources = deploy.get('resources')
  const limits = resources.get('limits')
  for (const from of [section.get('cpus'), limits.get('cpus')]) {
    if (from.number()) service.put('resources', 'cpu', from.number(), from)
  }
  for (const from of [section.get('mem_limit'), limits.get('memory')]) {
    if (from.bytes()) service.put('resources', 'memory', formatSize(from.bytes()), from)
  }
  service.set('pidsLimit', limits.get('pids').number() || undefined, limits)
  resources.get('reservations').ignore({ 'cpus memory': 'Berth reserves as much as the limit' })
  resources.get('reservations').unsupported({ 'devices generic_resources': 'name the device files in "devices"' })
  deploy.ignore({
    placement: 'it is for Swarm. Use "nodes" or "selector" in x-berth',
    'update_config rollback_config': 'it is for Swarm. Use "update" in x-berth',
    'labels endpoint_mode': 'it is for Swarm',
  })
  const mode = deploy.get('mode').text() ?? 'replicated'
  if (mode !== 'replicated') deploy.ignore({ mode: 'it is for Swarm. Use "kind: system" or "kind: job" in x-berth' })
  for (const from of [section.get('scale'), deploy.get('replicas')]) service.set('replicas', from.number(), from)
}
