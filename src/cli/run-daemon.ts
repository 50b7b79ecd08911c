import { readFile, writeFile } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { routes } from '../api/routes/index.ts'
import { serveApi } from '../api/server.ts'
import { requireRootToShare } from '../api/shared-daemon.ts'
import { formatAddress, parseListenAddress } from '../daemon/adapters/address.ts'
import { type Daemon, type DaemonOptions, startDaemon } from '../daemon/daemon.ts'
import { defaultListen } from '../daemon/defaults.ts'
import { timing } from '../model/limits.ts'
import { version } from '../model/version.ts'
import { foreignSupervisors } from '../supervisor/find-supervisors.ts'
import { isShuttingDown, notify } from '../system/systemd.ts'
import type { Diagnostics } from '../util/diagnostics.ts'
import { hasCode, messageOf } from '../util/errors.ts'
import { type Context, exit } from './command.ts'
import { checkDaemonFlags, type DaemonFlags, readNodeFileAgain } from './daemon-flags.ts'
import { openDiagnostics } from './diagnostics.ts'
import { limitHeapGrowth } from './heap.ts'

/** Runs a node and its API until `stopped` resolves with the name of a signal. `hangUps` yields for each SIGHUP. */
export async function runDaemon(
  { dir, json, debug }: Context,
  flags: DaemonFlags,
  stopped: Promise<string>,
  hangUps: AsyncIterable<unknown>,
): Promise<void> {
  const diagnostics = openDiagnostics(debug ? 'debug' : flags.logLevel, process.stderr.isTTY && !json)
  process.on('uncaughtException', (error) => {
    // Its state in memory can no longer be trusted, and what is on disk is whole at every moment.
    const remedy = 'Its workloads keep running. Start it again'
    diagnostics.error({ err: error }, `the daemon stops because of a bug: ${messageOf(error)}. ${remedy}`)
    process.exit(exit.failed)
  })
  const { config, name, advertise, listen = defaultListen } = flags
  const invite = flags.join?.join('')
  const { labels, nodeFile, metrics } = await checkDaemonFlags(flags)
  if (nodeFile.share) requireRootToShare()
  limitHeapGrowth({ prunesJobs: nodeFile.retain?.jobs !== undefined })
  // Loaded first, so that the counting begins as the node does.
  const monitoring = metrics && (await import('../daemon/metrics/server.ts'))
  const starting = startOnLastPort({
    dir,
    name,
    listen,
    advertise,
    invite,
    diagnostics,
    labels,
    nodeFile,
    readNodeFile: config === undefined ? undefined : () => readNodeFileAgain(config),
    hookDir: config === undefined ? dir : dirname(resolve(config)),
  })
  // A join may take a while, and has stored nothing until it is complete.
  const daemon = await Promise.race([starting, stopped])
  if (typeof daemon === 'string') return diagnostics.info({ signal: daemon }, 'stopped while starting')
  try {
    const metricsServer =
      metrics &&
      (await monitoring?.serveMetrics(daemon.node, metrics, {
        namesWorkloads: flags.metricsWorkloads,
        diskMeter: daemon.diskMeter,
      }))
    if (metricsServer) diagnostics.info({ url: metricsServer.url }, 'serving metrics')
    const api = await serveApi(daemon, routes, nodeFile.share)
    logStartup(daemon, diagnostics)
    void reloadOn(hangUps, daemon)
    await notify('READY=1').catch((error: unknown) =>
      diagnostics.error({}, `cannot tell systemd that the daemon is ready: ${messageOf(error)}`),
    )
    for (const { message, remedy } of await foreignSupervisors(dir)) diagnostics.warn({}, `${message}. ${remedy}`)
    await beforeStop(daemon, await stopped, diagnostics)
    setTimeout(() => {
      diagnostics.error({}, `the daemon could not finish within ${timing.cliMs / 1000} s, and stops as it is`)
      process.exit(exit.failed)
    }, timing.cliMs)
    await Promise.all([api.close(), metricsServer?.close()])
  } finally {
    await daemon.stop()
  }
}

async function reloadOn(hangUps: AsyncIterable<unknown>, daemon: Daemon): Promise<void> {
  // The daemon reports a failure itself.
  for await (const _ of hangUps) await daemon.reload().catch(() => undefined)
}

async function beforeStop({ node: { host } }: Daemon, signal: string, diagnostics: Diagnostics): Promise<void> {
  if (host && (signal === 'SIGPWR' || (await isShuttingDown()))) {
    const instances = host.instances.live().length
    diagnostics.info({ signal, instances }, 'the machine is shutting down. Stopping each instance with its grace')
    await host.shutdown.run()
  } else diagnostics.info({ signal }, 'stopping. Workloads keep running')
}

/** Port 0 means the port of the last run while that is free, since the other nodes know that one. */
async function startOnLastPort(options: DaemonOptions): Promise<Daemon> {
  const address = parseListenAddress(options.listen)
  if (address.port !== 0) return startDaemon(options)
  const path = join(options.dir, 'port')
  const last = Number(await readFile(path, 'utf8').catch(() => 0))
  const port = Number.isInteger(last) && last >= 1024 && last <= 65_535 ? last : 0
  const daemon = await startDaemon({ ...options, listen: formatAddress({ ...address, port }) }).catch(
    (error: unknown) => {
      if (port === 0 || !hasCode(error, 'port-taken')) throw error
      return startDaemon(options)
    },
  )
  if (daemon.port !== port) {
    await writeFile(path, `${daemon.port}\n`).catch((error: unknown) =>
      options.diagnostics.warn({}, `cannot note the port for the next start: ${messageOf(error)}`),
    )
  }
  return daemon
}

function logStartup({ node: { mesh }, dir }: Daemon, diagnostics: Diagnostics): void {
  const { id, messageSigner, directory, presence, roster } = mesh
  const self = roster.thisNode
  const { addresses = [], warnings = [] } = directory.facts(id) ?? {}
  for (const warning of warnings) diagnostics.warn({}, warning)
  diagnostics.info({ name: self.name, role: self.role, mesh: messageSigner.mesh, addresses, dir, version }, 'ready')
  const online = new Set<string>()
  const logPresence = (node: string): void => {
    if (node === id || presence.isOnline(node) === online.has(node)) return
    if (!online.delete(node)) online.add(node)
    const name = roster.nameOf(node)
    diagnostics.info({ node: name }, `${name} is ${online.has(node) ? 'online' : 'offline'}`)
  }
  presence.changed.on(logPresence)
  for (const member of roster.members) logPresence(member.id)
}
