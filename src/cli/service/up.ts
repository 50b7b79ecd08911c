import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { defaultDir } from '../../api/defaults.ts'
import { version } from '../../model/version.ts'
import type { SelfView } from '../../requests/queries/node-views.ts'
import { readText } from '../../system/files.ts'
import { quote, runTool } from '../../system/programs.ts'
import { isBootedWithSystemd, systemctl, systemdEnvironment } from '../../system/systemd.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import type { Context } from '../command.ts'
import type { DaemonFlags } from '../daemon-flags.ts'
import { poll } from '../demo/poll.ts'
import { checkDaemon } from '../doctor/daemon.ts'
import { note, print, printJson, warn } from '../terminal.ts'
import {
  argumentsOf,
  checkServiceFlags,
  companionsOf,
  installedSystemd,
  isPackaged,
  overridePath,
  perUser,
  type ServiceFile,
  startOf,
  unitFolder,
  writeFiles,
} from './files.ts'
import { packaged } from './packaged.ts'
import { formatOverride, formatUnit } from './unit.ts'

export interface UpFlags extends DaemonFlags {
  force?: boolean
}

const service = 'berth.service'
/** A little more than the unit's own `TimeoutStartSec`. */
const startMs = 660_000
const answerMs = 120_000
const interruption = 'this command was interrupted'
const journal = `journalctl ${perUser ? '--user ' : ''}-u berth`

const manage = (...args: string[]): Promise<string> => systemctl(perUser, args, startMs)
const succeeds = (work: Promise<unknown>): Promise<boolean> =>
  work.then(
    () => true,
    () => false,
  )

/** Installs and starts the service. If the daemon does not become a member, all is put back as it was. */
export async function up(context: Context, given: UpFlags): Promise<void> {
  const { dir, json, client } = context
  const hasNodeFile = !perUser && existsSync(packaged.nodeFile)
  const flags = { ...given, config: given.config ?? (hasNodeFile ? packaged.nodeFile : undefined) }
  await checkServiceFlags(flags)
  await checkManager()
  // It prints the state, and fails unless that is "active".
  const state = await manage('is-active', service).catch(messageOf)
  const wasActive = ['active', 'activating', 'reloading'].includes(state)
  const answer = await client.call('GET /v1/self').catch(() => undefined)
  // A daemon that the machine shares answers until this user has a node of their own.
  const running = answer?.principal ? undefined : answer
  if (running && !wasActive) {
    const remedy = 'Stop it, which leaves its workloads running, and run this again'
    throw new BerthError('conflict', `a daemon that is not the service already runs in ${dir}. ${remedy}`)
  }
  const isBare = given.join === undefined && argumentsOf(given).length === 0
  const files = await filesOf(dir, flags, isBare)
  const interrupted = new Promise<never>((_, reject) => {
    for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => reject(new Error(interruption)))
  })
  const before = writeFiles(files)
  const sinceMs = Date.now()
  const start = async (): Promise<void> => {
    await manage('daemon-reload')
    await requireInEffect(files)
    if (given.join && !running) note('joining the mesh')
    await manage(before.length > 0 || running?.version !== version ? 'restart' : 'start', service)
    // A unit of release 0.1 counts as started before the daemon is ready.
    await poll('the daemon to answer', () => client.call('GET /v1/self'), { timeoutMs: answerMs })
  }
  try {
    await Promise.race([start(), interrupted])
    await manage('enable', service)
  } catch (error) {
    throw await undo(before, wasActive, (await lastError(sinceMs)) ?? messageOf(error))
  }
  if (perUser) await linger()
  const self = await memberOf(context)
  if (json) printJson(self)
  else {
    print(`${self.name} is up, as a ${self.role} of mesh ${self.mesh}`)
    advise(self, dir)
  }
}

async function checkManager(): Promise<void> {
  if (!isBootedWithSystemd()) {
    const remedy = 'Run "berth daemon" under the init that it has: see docs/operations.md'
    throw new BerthError('unavailable', `this machine does not run systemd. ${remedy}`)
  }
  await manage('show', '--property=Version').catch((error: unknown) => {
    const remedy = perUser ? 'Run this with sudo, or log in as this user, not through su' : 'Check "systemctl status"'
    throw new BerthError('unavailable', `cannot reach systemd: ${messageOf(error)}. ${remedy}`)
  })
}

/** `isBare`: no flag was given, so a service that is installed keeps its own. */
async function filesOf(dir: string, flags: UpFlags, isBare: boolean): Promise<ServiceFile[]> {
  const unit = join(unitFolder(), service)
  const override = overridePath(unit)
  const start = startOf(dir, flags, unit)
  // A unit of the operator's hides the package's, and may have a subgroup that running workloads need.
  const [path, text, other] =
    isPackaged() && !existsSync(unit)
      ? [override, formatOverride(start), unit]
      : [unit, formatUnit({ ...start, perUser, systemdVersion: await installedSystemd() }), override]
  const installed = readText(other) ?? readText(path)
  if (installed !== undefined && installed !== text && !flags.force) {
    const plain = commandIn(formatOverride(startOf(dir, { logLevel: 'info' }, unit)))
    if (isBare && `${commandIn(installed)} `.startsWith(`${plain} `)) return []
    const remedy = 'To replace it, give every flag that the daemon is to have, and --force'
    throw new BerthError('conflict', `the service is installed otherwise, with ${commandIn(installed)}. ${remedy}`)
  }
  return [...companionsOf(unit, start, flags), { path, text }, { path: other }]
}

function commandIn(unit: string): string {
  return unit.match(/^ExecStart=.+/gm)?.at(-1) ?? 'no ExecStart'
}

/** A drop-in of the operator's may set a command of its own. */
async function requireInEffect(files: ServiceFile[]): Promise<void> {
  const written = files.find(({ text }) => text?.includes('\nExecStart='))?.text
  const inEffect = written && commandIn(await manage('cat', service))
  if (!written || inEffect === commandIn(written)) return
  throw new Error(`a drop-in overrides these flags, with ${inEffect}. Remove that line with "systemctl edit berth"`)
}

/** Why the daemon gave up, if the journal may be read. */
async function lastError(sinceMs: number): Promise<string | undefined> {
  const since = `--since=@${(sinceMs / 1000).toFixed(3)}`
  const argv = ['journalctl', ...(perUser ? ['--user'] : []), '--identifier=berth', '--output=cat', '--lines=20', since]
  const text = await runTool(argv, { env: systemdEnvironment(), timeoutMs: 30_000 }).catch(() => '')
  return text.match(/(?<=^berth: ).+/gm)?.at(-1)
}

async function undo(before: ServiceFile[], wasActive: boolean, cause: string): Promise<BerthError> {
  const restore = async (): Promise<void> => {
    await manage('stop', service)
    await succeeds(manage('reset-failed', service))
    writeFiles(before)
    await manage('daemon-reload')
    if (wasActive) await manage('start', service)
  }
  const outcome = (await succeeds(restore())) ? 'The service is as it was' : 'The service could not be put back'
  return new BerthError(
    'unavailable',
    `the daemon did not start: ${cause.replace(/\.$/, '')}. ${outcome}. See: ${journal}`,
  )
}

async function linger(): Promise<void> {
  const argv = ['loginctl', '--no-ask-password', 'enable-linger']
  const uid = String(process.geteuid?.())
  const options = { env: systemdEnvironment(), timeoutMs: 30_000 }
  if ((await runTool(['loginctl', 'show-user', uid, '--property=Linger'], options).catch(messageOf)) === 'Linger=yes')
    return
  if (await succeeds(runTool(argv, options))) return
  warn(
    `it ends, with its workloads, when you log out, and does not start at boot. Run: sudo loginctl enable-linger ${uid}`,
  )
}

async function memberOf({ client }: Context): Promise<SelfView> {
  const [self, nodes] = await Promise.all([client.call('GET /v1/self'), client.call('GET /v1/nodes')])
  const view = nodes.find(({ id }) => id === self.id)
  const result = view && checkDaemon(view)
  if (result?.status === 'fail') throw new BerthError('unavailable', `${result.message}. ${result.remedy}`)
  for (const warning of view?.warnings ?? []) warn(warning)
  return self
}

function advise({ role }: SelfView, dir: string): void {
  const berth = `${perUser ? '' : 'sudo '}berth${dir === defaultDir({}) ? '' : ` --dir ${quote(dir)}`}`
  const steps = [
    ['doctor', 'checks this machine'],
    ['nodes', 'lists the mesh'],
    ...(role === 'peer' ? [['invite --role worker', 'adds a machine']] : []),
    ...(role === 'peer' || role === 'client' ? [['run -- hostname', 'runs a job']] : []),
  ]
  note('Next:')
  for (const [command = '', purpose] of steps) note(`  ${berth} ${command.padEnd(20)}  # ${purpose}`)
}
