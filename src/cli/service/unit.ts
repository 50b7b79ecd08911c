import { leafName } from '../../supervisor/cgroups/plan.ts'
import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'

/** How a unit starts the daemon. */
export interface Start {
  /** The program's absolute path, then its arguments. */
  argv: string[]
  /** The state folder, if it is known. */
  dir?: string
  /** The file that holds the invite. The unit is readable by all, and so is a command line. */
  environmentFile?: string
}

export interface UnitPlan extends Start {
  /** For a user's own manager, not the system's. */
  perUser: boolean
  /** Without it the unit is the package's, for every version. */
  systemdVersion?: number
}

const written =
  '# Written by "berth up" or "berth service install". To change it, run that again or use "systemctl edit".'
const packaged = '# To change it, use "berth up" or "systemctl edit".'

/**
 * A supervisor with no scope, such as one of release 0.1, turns limits on in the unit's own group. The kernel then
 * refuses a process there, so the daemon can restart only in a subgroup. systemd 258 and later start it in the unit's
 * group all the same.
 */
function hasSubgroups(systemdVersion = 0): boolean {
  return systemdVersion >= 254 && systemdVersion < 258
}

export function formatUnit(plan: UnitPlan): string {
  const { perUser, systemdVersion } = plan
  return textOf([
    systemdVersion === undefined ? packaged : written,
    '[Unit]',
    'Description=Berth node',
    ...(systemdVersion === undefined ? ['Documentation=man:berth(1)'] : []),
    // A node reads its addresses as it starts, and tells its peers of a shutdown. A user's manager has no such target.
    ...(perUser ? [] : ['Wants=network-online.target', 'After=network-online.target']),
    ...mountLines(plan),
    'StartLimitIntervalSec=0',
    '',
    '[Service]',
    'Type=notify',
    '# The daemon reports through systemd-notify.',
    'NotifyAccess=all',
    ...startLines(plan),
    'SyslogIdentifier=berth',
    'Restart=always',
    'RestartSec=2',
    'TimeoutStartSec=10min',
    "# At a shutdown the daemon waits for each instance's stopGrace, and sets its own bound.",
    'TimeoutStopSec=infinity',
    '# The rest is for a supervisor that has no scope of its own, and must outlive the daemon.',
    'KillMode=process',
    'OOMPolicy=continue',
    'TasksMax=infinity',
    'Delegate=yes',
    ...(hasSubgroups(systemdVersion) ? [`DelegateSubgroup=${leafName}`] : []),
    '',
    '[Install]',
    `WantedBy=${perUser ? 'default' : 'multi-user'}.target`,
  ])
}

/** Gives the package's unit other flags, and leaves the rest of it to upgrades of the package. */
export function formatOverride(start: Start): string {
  return textOf([
    written,
    '[Unit]',
    ...mountLines(start),
    '',
    '[Service]',
    'ExecStart=',
    'ExecReload=',
    ...startLines(start),
  ])
}

/** Its path is relative to a folder of units. It applies to the scopes that podman makes for containers. */
export function podmanOrder(perUser: boolean): { path: string; text: string } {
  const text = textOf([
    '# At a shutdown, leave it to Berth to stop its containers, each with one signal and its own grace.',
    '[Unit]',
    `Before=${perUser ? 'app' : 'system'}-berth.slice`,
  ])
  return { path: 'libpod-.scope.d/berth.conf', text }
}

function textOf(lines: string[]): string {
  return `${lines.join('\n')}\n`
}

function mountLines({ dir }: Start): string[] {
  return dir === undefined ? [] : [`RequiresMountsFor=${wordOf(dir)}`]
}

function commandOf([program = '', ...args]: string[]): string {
  // systemd expands variables in the arguments, and not in the program's path.
  return [wordOf(pathOf(program, /["'\\]/)), ...args.map((arg) => wordOf(arg).replaceAll('$', '$$$$'))].join(' ')
}

function startLines({ argv, dir, environmentFile }: Start): string[] {
  // Unlike a signal, this makes "systemctl reload" fail on a bad file.
  const reload = [
    ...argv.slice(0, argv.indexOf('daemon')),
    'node',
    'reload',
    ...(dir === undefined ? [] : ['--dir', dir]),
  ]
  return [
    ...(environmentFile ? [`EnvironmentFile=${literal(pathOf(environmentFile, /[\\*?[{]/))}`] : []),
    `ExecStart=${commandOf(argv)}`,
    `ExecReload=${commandOf(reload)}`,
  ]
}

/** Text in which systemd finds no specifier and no end of line. */
function literal(text: string): string {
  if (!/\p{Cc}/u.test(text)) return text.replaceAll('%', '%%')
  throw new BerthError('invalid', `${quote(text)} holds a control character, which a unit cannot. Leave it out`)
}

function wordOf(text: string): string {
  return /^[\w./=:,@+-]+$/.test(text) ? text : `"${literal(text).replace(/["\\]/g, '\\$&')}"`
}

/** Some settings have no way to escape some characters. */
function pathOf(path: string, unwritable: RegExp): string {
  const [found] = unwritable.exec(path) ?? []
  if (found === undefined) return path
  throw new BerthError('invalid', `systemd cannot use ${path}, because of its ${found}. Choose a plainer path`)
}
