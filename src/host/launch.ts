import type { Directory } from '../mesh/directory.ts'
import type { Roster } from '../mesh/roster.ts'
import { containerFields } from '../model/container-spec.ts'
import { type Granted, keyOf } from '../model/devices.ts'
import type { NodeFile } from '../model/node-file.ts'
import type { Spec } from '../model/spec.ts'
import { argvOf, portsOf, secretFilesOf, variableFor, volumeMountsOf } from '../model/template.ts'
import { parseDuration } from '../util/duration.ts'
import type { Instance } from './instance.ts'
import { networkingOf } from './networking.ts'
import { bindingOf } from './ports.ts'
import type { Launch } from './runtime.ts'

export interface LaunchParts {
  roster: Roster
  directory: Directory
  nodeFile(): NodeFile
}

/** The `BERTH_` variables of an instance, which its hooks get too. */
export function variablesOf({ roster, directory }: LaunchParts, instance: Instance): Record<string, string> {
  const variables: Record<string, string> = {
    BERTH_WORKLOAD: instance.workload,
    BERTH_SLOT: String(instance.slotLabel),
    BERTH_NODE: roster.thisNode.name,
    BERTH_DECISION: instance.id,
  }
  const labels = directory.labels(roster.thisNode.id)
  if (labels.arch !== undefined) variables.BERTH_ARCH = labels.arch
  // Of keys that give one name, such as `Zone` and `zone`, the last in this order counts.
  for (const key of Object.keys(labels).sort()) variables[variableFor('LABEL', key)] = labels[key] ?? ''
  if (instance.job) variables.BERTH_TRY = String(instance.try)
  for (const [name, port] of Object.entries(instance.ports)) variables[variableFor('PORT', name)] = String(port)
  for (const [kind, ids] of Object.entries(instance.devices)) {
    variables[variableFor('DEVICE', kind)] = ids.join(',')
    if (kind === 'gpu') variables.CUDA_VISIBLE_DEVICES = ids.join(',')
  }
  return variables
}

/** The files of each of those devices that is in the node file, by key. */
export function pathsOf({ devices }: NodeFile, granted: Granted): Record<string, string[]> {
  const entries = Object.entries(granted).flatMap(([kind, ids]) =>
    (devices[kind] ?? []).flatMap(({ id, paths = [] }) => (ids.includes(id) ? [[keyOf({ kind, id }), paths]] : [])),
  )
  return Object.fromEntries(entries)
}

/** Among the `provided` variables, that of a secret file holds its content, which the runtime replaces with its path. */
export function launchOf(parts: LaunchParts, instance: Instance, spec: Spec, provided: Record<string, string>): Launch {
  const ports = portsOf(spec).map(({ name }) => ({ name, ...bindingOf(instance, spec, name) }))
  // In a container, the port to listen on is the inner one.
  const inner = Object.fromEntries(ports.map(({ name, to }) => [variableFor('PORT', name), String(to)]))
  const devicePaths = Object.values({ ...instance.devicePaths, ...pathsOf(parts.nodeFile(), instance.devices) }).flat()
  // Without the variable, CUDA shows every GPU.
  const noGpu = parts.nodeFile().devices.gpu?.length ? { CUDA_VISIBLE_DEVICES: '' } : undefined
  const variables = { ...provided }
  const secretFiles = secretFilesOf(spec).map(({ secret: _, ...file }) => {
    const variable = variableFor('SECRET', file.name)
    delete variables[variable]
    return { ...file, base64: provided[variable] ?? '' }
  })
  const options = containerFields.flatMap((key) => (spec[key] === undefined ? [] : [[key, spec[key]]]))
  const volumeMounts = volumeMountsOf(spec)
  return {
    id: instance.id,
    attempt: instance.attempt,
    argv: spec.command === undefined ? undefined : argvOf(spec.command),
    isScript: typeof spec.command === 'string',
    image: instance.image?.pinned,
    container: options.length > 0 ? Object.fromEntries(options) : undefined,
    env: { ...noGpu, ...spec.env, ...instance.matrix, ...variables, ...variablesOf(parts, instance), ...inner },
    cpuMillis: instance.needs.resources.cpu,
    memoryBytes: instance.needs.resources.memory,
    ports: ports.map(({ name: _, ...binding }) => binding),
    volumes: Object.fromEntries(volumeMounts.toReversed().map(({ name, to }) => [name, to])),
    volumeMounts: Object.values(spec.volumes ?? {}).some((mount) => typeof mount !== 'string')
      ? volumeMounts
      : undefined,
    secretFiles: secretFiles.length > 0 ? secretFiles : undefined,
    mounts: spec.mounts ?? [],
    devicePaths,
    scope: instance.scope,
    hasFiles: spec.files !== undefined,
    networking: networkingOf(spec),
    stopGraceMs: parseDuration(spec.stopGrace),
    timeoutMs: spec.timeout === undefined ? undefined : parseDuration(spec.timeout),
    session: spec.attached && {
      stdin: spec.attached.stdin ?? false,
      terminal: spec.attached.terminal ?? false,
      goneAfterMs: parseDuration(spec.attached.goneAfter),
    },
  }
}
