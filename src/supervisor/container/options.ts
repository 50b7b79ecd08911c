import type { ContainerOptions, Launch } from '../../host/runtime.ts'
import { devicesOf } from '../../model/template.ts'
import { parseBytes } from '../../util/quantity.ts'

// The engine's flags for the fields that only a container has. The schema keeps out what a flag would split on.

function tmpfsFlag(given: NonNullable<ContainerOptions['tmpfs']>[number]): string {
  const { to, size, mode, exec } = typeof given === 'string' ? { to: given } : given
  // The engines' own defaults differ.
  const options = [exec ? 'exec' : 'noexec', `mode=${mode ?? '1777'}`, ...(size ? [`size=${parseBytes(size)}`] : [])]
  return `--tmpfs=${to}:${options.join(',')}`
}

export function labelsOf({ env, container }: Launch): Record<string, string> {
  const own = { workload: env.BERTH_WORKLOAD, slot: env.BERTH_SLOT, decision: env.BERTH_DECISION }
  const known = Object.entries(own).flatMap(([key, value]) => (value === undefined ? [] : [[`berth.${key}`, value]]))
  return { ...container?.labels, ...Object.fromEntries(known) }
}

/** `device` gives the flags that put one of the host's at a path. */
export function optionFlags(launch: Launch, device: (from: string, to: string) => string[]): string[] {
  const options = launch.container ?? {}
  const each = (flag: string, values: unknown): string[] => [values ?? []].flat().map((value) => `--${flag}=${value}`)
  const pairs = (flag: string, map: object = {}, joint = '='): string[] =>
    Object.entries(map).map(([key, value]) => `--${flag}=${key}${joint}${value}`)
  const switches = {
    init: options.init,
    tty: options.tty || launch.session?.terminal,
    interactive: launch.session?.stdin || launch.session?.terminal,
    'read-only': options.readOnly,
    privileged: options.privileged,
  }
  return [
    ...Object.entries(switches).flatMap(([flag, isOn]) => (isOn ? `--${flag}` : [])),
    ...each('user', options.user),
    ...each('group-add', options.groups),
    ...each('hostname', options.hostname),
    ...each('stop-signal', options.stopSignal),
    ...each('shm-size', options.shmSize && parseBytes(options.shmSize)),
    ...each('pids-limit', options.pidsLimit),
    ...each('dns', options.dns),
    ...each('dns-search', options.dnsSearch),
    ...each('cap-drop', options.capDrop),
    ...each('cap-add', options.capAdd),
    ...each('security-opt', options.securityOpts),
    ...pairs('sysctl', options.sysctls),
    ...pairs('add-host', options.extraHosts, ':'),
    ...pairs('label', labelsOf(launch)),
    ...(options.tmpfs ?? []).map(tmpfsFlag),
    ...devicesOf(options).flatMap(({ from, to }) => device(from, to)),
  ]
}

export function ulimitFlags({ container }: Launch): string[] {
  return Object.entries(container?.ulimits ?? {}).map(([name, limit]) => {
    const { soft, hard } = typeof limit === 'object' ? limit : { soft: limit, hard: limit }
    return `--ulimit=${name}=${soft}:${hard}`
  })
}

/** Every path at which the workload has something mounted. */
export function mountTargetsOf({
  volumes,
  volumeMounts = [],
  mounts,
  secretFiles = [],
  container = {},
}: Launch): string[] {
  return [
    ...Object.values(volumes),
    ...[...volumeMounts, ...mounts, ...secretFiles].map(({ to }) => to),
    ...(container.tmpfs ?? []).map((given) => (typeof given === 'string' ? given : given.to)),
    ...Object.keys(container.fileMounts ?? {}),
  ]
}
