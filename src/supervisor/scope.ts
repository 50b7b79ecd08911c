import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { readText } from '../system/files.ts'
import { runTool } from '../system/programs.ts'
import { type Placement, placementOf, systemdEnvironment, systemdVersion } from '../system/systemd.ts'
import { messageOf } from '../util/errors.ts'
import { type CgroupPlan, type Parent, words } from './cgroups/plan.ts'
import { scopeStopSignal } from './protocol.ts'

/** At a shutdown, systemd is to stop these only after the workloads. */
const needed = {
  always: ['dbus.service', 'docker.service', 'containerd.service'],
  system: ['network.target', 'network-online.target', 'remote-fs.target'],
}

/**
 * How a daemon that is a systemd service starts its supervisor: in a scope, a unit of its own with a cgroup to divide.
 * Unlike a service, a scope inherits the daemon's namespaces and resource limits, and so do the workloads.
 */
export class Scope {
  private readonly slice: string
  private readonly userManager: string | undefined

  constructor(
    private readonly daemon: Placement,
    private readonly version: number,
  ) {
    this.slice = daemon.slice?.replace(/\.slice$/, '-berth.slice') ?? 'berth.slice'
    this.userManager = daemon.userManager
  }

  /** Resolves with nothing unless this process is a service's own. Rejects if systemd gives it no scope. */
  static async find(): Promise<Scope | undefined> {
    const placement = placementOf()
    if (!placement.service || process.env.SYSTEMD_EXEC_PID !== String(process.pid)) return undefined
    const scope = new Scope(placement, await systemdVersion())
    const options = { env: systemdEnvironment(), timeoutMs: 30_000 }
    // This also starts the slice, which would otherwise wait for the next unit.
    await runTool([...scope.inScope('check'), 'true'], options)
    await runTool(scope.ordering(), options).catch((error: unknown) => {
      if (!/already (exists|loaded)/.test(messageOf(error))) throw error
    })
    return scope
  }

  /** Goes before the supervisor's command, which then keeps its pid. */
  wrapper(): string[] {
    const properties = [
      'TasksMax=infinity',
      // At a shutdown the daemon goes first, stops its instances and reports their ends.
      `Before=${this.daemon.service}`,
      `KillSignal=${scopeStopSignal}`,
      'TimeoutStopSec=10min',
    ]
    return [...this.inScope('supervisor'), '--description=Berth supervisor and its workloads', ...asFlags(properties)]
  }

  /** What the supervisor will find in its scope, given what the daemon finds in its own unit. */
  plan(own: CgroupPlan, read: typeof readText = readText): CgroupPlan {
    const parent: Parent = { version: 2, path: join('/sys/fs/cgroup', this.userManager ?? '') }
    const controllers = words(read(join(parent.path, 'cgroup.controllers')))
    const given = (controller: string): Parent | undefined => (controllers.includes(controller) ? parent : undefined)
    const { tree = given('pids'), cpu = given('cpu'), memory = given('memory') } = own
    return { ...own, tree, cpu, memory }
  }

  /**
   * Makes a unit that does nothing but stand between the slice and what it needs. A scope that was itself ordered after
   * Docker could not start while Docker does, which may be for ever.
   */
  private ordering(): string[] {
    const properties = [
      'RemainAfterExit=yes',
      `Before=${this.slice}`,
      `After=${[...needed.always, ...(this.userManager ? [] : needed.system)].join(' ')}`,
    ]
    const unit = this.slice.replace(/\.slice$/, '-order.service')
    return [
      ...this.systemdRun(unit),
      '--no-block',
      '--description=Order of Berth at a shutdown',
      ...asFlags(properties),
      'true',
    ]
  }

  private inScope(purpose: string): string[] {
    // An earlier one may still hold runs.
    const unit = `berth-${purpose}-${randomBytes(4).toString('hex')}`
    return [...this.systemdRun(unit), '--scope', `--slice=${this.slice}`, ...asFlags(['Delegate=yes'])]
  }

  private systemdRun(unit: string): string[] {
    return [
      'systemd-run',
      ...(this.userManager ? ['--user'] : []),
      ...(this.version >= 254 ? ['--expand-environment=no'] : []),
      ...['--quiet', '--collect', '--no-ask-password', `--unit=${unit}`],
    ]
  }
}

function asFlags(properties: string[]): string[] {
  return properties.map((property) => `--property=${property}`)
}
