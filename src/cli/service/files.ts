import { existsSync, mkdirSync, rmSync, statSync } from 'node:fs'
import { homedir } from 'node:os'
import { dirname, isAbsolute, join, resolve } from 'node:path'
import { nodeName } from '../../daemon/defaults.ts'
import { builtFile } from '../../system/dist-path.ts'
import { readText, replaceFileSync, tryTo } from '../../system/files.ts'
import { systemdVersion } from '../../system/systemd.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { checkDaemonFlags, type DaemonFlags } from '../daemon-flags.ts'
import { packaged } from './packaged.ts'
import { podmanOrder, type Start } from './unit.ts'

// The files of the service, for `berth up` and `berth service install` alike.

const program = builtFile('cli/main.js')
export const perUser = process.geteuid?.() !== 0

export interface ServiceFile {
  path: string
  /** Without it the file is to be absent. */
  text?: string
  mode?: number
}

export function unitFolder(): string {
  const { XDG_CONFIG_HOME: config = '' } = process.env
  return perUser
    ? join(isAbsolute(config) ? config : join(homedir(), '.config'), 'systemd/user')
    : '/etc/systemd/system'
}

/** Where `berth up` keeps the flags for the package's unit. They would override those of any other unit too. */
export function overridePath(unit: string): string {
  return `${unit}.d/flags.conf`
}

export function isPackaged(): boolean {
  return program.startsWith(`${packaged.root}/`) && existsSync(join(packaged.unitFolder(perUser), 'berth.service'))
}

export async function checkServiceFlags(flags: DaemonFlags): Promise<void> {
  if (flags.config === '-') throw new BerthError('invalid', 'a service cannot read --config from stdin. Name a file')
  await checkDaemonFlags(flags)
  nodeName(flags.name)
}

export function startOf(dir: string, flags: DaemonFlags, unit: string): Start {
  return {
    argv: [process.execPath, program, 'daemon', '--dir', dir, ...argumentsOf(flags)],
    dir,
    environmentFile: flags.join === undefined ? undefined : unit.replace(/service$/, 'env'),
  }
}

/** All but the invite. */
export function argumentsOf(flags: DaemonFlags): string[] {
  const { name, listen, advertise = [], label = [], config, metrics, logLevel } = flags
  const pairs = [
    ['--name', name],
    ['--listen', listen],
    ...advertise.map((address) => ['--advertise', address]),
    ...label.map((pair) => ['--label', pair.join('=')]),
    ['--config', config && resolve(config)],
    ['--metrics', metrics],
    ['--log-level', logLevel === 'info' ? undefined : logLevel],
  ]
  const given = pairs.flatMap(([flag = '', value]) => (value === undefined ? [] : [flag, value]))
  return flags.metricsWorkloads ? [...given, '--metrics-workloads'] : given
}

/** What goes with a unit: its invite, and podman's order at a shutdown, where systemd would find that. */
export function companionsOf(unit: string, { environmentFile }: Start, { join: invite }: DaemonFlags): ServiceFile[] {
  const order = podmanOrder(perUser)
  const secret = `BERTH_JOIN=${invite?.join('').replace(/\s+/g, '')}\n`
  return [
    ...(environmentFile ? [{ path: environmentFile, text: secret, mode: 0o600 }] : []),
    ...(dirname(unit) === unitFolder() && !isPackaged() ? [{ ...order, path: join(unitFolder(), order.path) }] : []),
  ]
}

export async function installedSystemd(): Promise<number> {
  return systemdVersion().catch((error: unknown) => {
    const remedy = 'For another machine, give its version with --systemd. For another init, see docs/operations.md'
    throw new BerthError('unavailable', `found no systemd: ${messageOf(error)}. ${remedy}`)
  })
}

/** Writes all of them or none. Returns those that it has changed, as they were. */
export function writeFiles(files: ServiceFile[]): ServiceFile[] {
  const before: ServiceFile[] = []
  for (const file of files) {
    const { path } = file
    const text = readText(path)
    if (text === file.text) continue
    try {
      const mode = statSync(path, { throwIfNoEntry: false })?.mode
      replace(file)
      before.unshift({ path, text, mode })
    } catch (cause) {
      for (const earlier of before) tryTo(() => replace(earlier))
      const remedy = 'For another place, use "berth service install" with --unit or --print'
      throw new BerthError('unavailable', `cannot write ${path}: ${messageOf(cause)}. ${remedy}`, { cause })
    }
  }
  return before
}

function replace({ path, text, mode = 0o644 }: ServiceFile): void {
  if (text === undefined) {
    rmSync(path, { force: true })
    return
  }
  mkdirSync(dirname(path), { recursive: true })
  replaceFileSync(path, text, { mode })
}
