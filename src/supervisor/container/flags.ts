import { cpus } from 'node:os'
import type { Launch, PortBinding } from '../../host/runtime.ts'
import { type VolumeMount, variableFor } from '../../model/template.ts'
import { formatEndpoint } from '../../system/network.ts'
import { volumeDir, workDir } from '../layout.ts'
import { canonicalHost } from '../ports/listeners.ts'
import { devicePath, mountSource } from '../process/mount-namespace.ts'
import { checkVariable, inKeepingShell } from '../process/variables.ts'
import type { Setup } from '../protocol.ts'
import { secretPath } from '../secret-files.ts'
import { checkImage, engineVariable } from './engine.ts'
import { linkPath } from './mount-sources.ts'
import { optionFlags, ulimitFlags } from './options.ts'
import { mayRelabel } from './selinux.ts'

/** Where a container sees its working folder. */
export const containerWorkDir = '/berth/work'
/** Both engines read an env file with a 64 KiB line buffer. */
const maxLineBytes = 60_000
const affectsEngine =
  /^(LD_\w+|GLIBC_TUNABLES|GCONV_PATH|LOCPATH|GO(DEBUG|GC|TRACEBACK)|_?(PODMAN|CONTAINERS|BUILDAH)_\w+|\w+_PROXY|BASH.*|SHELLOPTS|ENV|PS4|REGISTRY_AUTH_FILE|SSL_CERT_\w+)$/i
/** In an env file, such a name is a comment, is trimmed or is refused. */
const unfitForFile = /^#|\s/

export interface CreateArguments {
  /** Those after `create --name NAME --env-file FILE`. They hold no variable's value. */
  args: string[]
  envFile: string
  /** Variables that an env file cannot carry, for the environment of the engine's own command. */
  env: Record<string, string>
}

export function mountFlag(...fields: string[]): string {
  return `--mount=${fields.map((field) => (/[",\r\n]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field)).join(',')}`
}

function bind(source: string, target: string, readOnly = false): string {
  return mountFlag('type=bind', `source=${source}`, `target=${target}`, ...(readOnly ? ['readonly'] : []))
}

/**
 * Has the engine label the source for SELinux: `Z` for this container alone, and `z` for all. Docker's `--mount`
 * cannot, and `--volume` cannot take a colon.
 */
function labelledBind(source: string, target: string, label: 'z' | 'Z' | undefined, readOnly = false): string {
  if (!label || `${source}${target}`.includes(':')) return bind(source, target, readOnly)
  return `--volume=${source}:${target}:${readOnly ? 'ro,' : ''}${label}`
}

/** `--device` cannot take a colon, which the links in /dev/serial/by-path have. */
function device(from: string, to: string): string[] {
  const real = devicePath(from)
  return to.includes(':') ? [`--device=${real}`, bind(real, to)] : [`--device=${real}:${to}`]
}

/** With no address, both engines take every one. podman 4 would read `[::]` as a single address that nothing has. */
function publish({ port, to, bind: host, count = 1, protocol }: PortBinding): string {
  const last = (first: number): string => (count > 1 ? `-${first + count - 1}` : '')
  const outer = canonicalHost(host) === '::' ? port : formatEndpoint({ host, port })
  return `--publish=${outer}${last(port)}:${to}${last(to)}${protocol ? `/${protocol}` : ''}`
}

/** What the supervisor has set up for a container to mount. */
export interface Sources {
  /** The engine's volumes, by their paths. */
  imageVolumes?: Record<string, string>
  /** Parts of the working folder, by their paths. */
  files?: Record<string, string>
  /** The folder of its secret files. */
  secrets?: string
  /** How the paths of the links to its volumes' files begin. */
  staging?: string
}

function mountFlags(dir: string, launch: Launch, setup: Setup, sources: Sources, selinux: boolean): string[] {
  const { imageVolumes = {}, files, secrets = '', staging = '' } = sources
  const [own, shared] = selinux ? (['Z', 'z'] as const) : []
  const volumes: VolumeMount[] =
    launch.volumeMounts ?? Object.entries(launch.volumes).map(([name, to]) => ({ name, to }))
  return [
    labelledBind(workDir(dir, launch.id), containerWorkDir, own, files !== undefined),
    ...Object.entries(files ?? {}).map(([to, source]) => bind(source, to, true)),
    ...volumes.map(({ name, to, path, readOnly }, index) =>
      labelledBind(path === undefined ? volumeDir(dir, name) : linkPath(staging, index), to, shared, readOnly),
    ),
    ...Object.entries(imageVolumes).map(([path, name]) => mountFlag('type=volume', `source=${name}`, `target=${path}`)),
    ...launch.mounts.map(({ from, to, readOnly }) => {
      const source = mountSource(from, setup)
      return labelledBind(source, to, selinux && mayRelabel(source, dir) ? shared : undefined, readOnly)
    }),
    ...(launch.secretFiles ?? []).map((file) => labelledBind(secretPath(secrets, file), file.to, own, true)),
  ]
}

/** Docker refuses more than the machine has, which a node file's `capacity` may offer. */
function coresOf(cpuMillis: number): number {
  return Math.min(Math.max(10, cpuMillis) / 1000, cpus().length || Number.POSITIVE_INFINITY)
}

/** Uses only flags that podman and Docker share. */
export function describeContainer(
  dir: string,
  launch: Launch,
  setup: Setup,
  sources: Sources = {},
  selinux = false,
): CreateArguments {
  const volumes = Object.entries(launch.volumes)
  const shell = inKeepingShell({ argv: launch.argv ?? [], env: launch.env }, launch.isScript)
  const variables = {
    ...launch.env,
    ...shell.env,
    ...Object.fromEntries(volumes.map(([name, path]) => [variableFor('VOLUME', name), path])),
    ...Object.fromEntries((launch.secretFiles ?? []).map(({ name, to }) => [variableFor('SECRET', name), to])),
  }
  const env: Record<string, string> = {}
  let envFile = ''
  for (const [name, value] of Object.entries(variables)) {
    checkVariable(name, value)
    const fits = !/[\r\n]/.test(value) && Buffer.byteLength(name + value) < maxLineBytes && !unfitForFile.test(name)
    if (fits) envFile += `${name}=${value}\n`
    else if (engineVariable.test(name) || affectsEngine.test(name)) {
      throw new Error(`in a container, the variable ${name} must be one line of under ${maxLineBytes} bytes`)
    } else env[name] = value
  }
  const [program, ...programArgs] = shell.argv
  const {
    args: extraArgs = [],
    fileMounts,
    workdir = launch.hasFiles && !fileMounts ? containerWorkDir : undefined,
  } = launch.container ?? {}
  const args = [
    '--pull=never',
    // The supervisor keeps the output, within a bound. The engine's own copy would have none.
    '--log-driver=none',
    // The host runs the image's check, and the engine would run it a second time.
    '--no-healthcheck',
    // For when the engine stops it, as Docker does when it is restarted.
    `--stop-timeout=${Math.ceil(launch.stopGraceMs / 1000)}`,
    ...Object.keys(env).map((name) => `--env=${name}`),
    ...(launch.cpuMillis ? [`--cpus=${coresOf(launch.cpuMillis)}`] : []),
    ...(launch.memoryBytes ? [`--memory=${launch.memoryBytes}`, `--memory-swap=${launch.memoryBytes}`] : []),
    ...launch.ports.map(publish),
    ...mountFlags(dir, launch, setup, sources, selinux),
    ...(workdir ? [`--workdir=${workdir}`] : []),
    ...launch.devicePaths.flatMap((path) => device(path, path)),
    ...optionFlags(launch, device),
    ...(program === undefined ? [] : [`--entrypoint=${program}`]),
    ...setup.runFlags,
    // After the node's own, which are then defaults. What may be raised is up to its `allow`.
    ...ulimitFlags(launch),
    checkImage(launch.image ?? ''),
    ...programArgs,
    ...extraArgs,
  ]
  return { args, envFile, env }
}
