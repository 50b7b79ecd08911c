import { existsSync, realpathSync, statSync } from 'node:fs'
import { mkdir, rm } from 'node:fs/promises'
import { dirname, join, resolve } from 'node:path'
import { defaultUser } from '../../api/defaults.ts'
import { fileNames } from '../../audit/bundle.ts'
import { isDamage } from '../../daemon/adapters/level-folder.ts'
import { stoppable, systemClock, systemRandom } from '../../daemon/adapters/system.ts'
import { type Closers, closeAll, openStore } from '../../daemon/open-store.ts'
import { FormerState } from '../../daemon/reset/former-state.ts'
import { OfflineNode } from '../../daemon/reset/offline-node.ts'
import { stopRuns } from '../../daemon/reset/stop-runs.ts'
import { isMemberStore } from '../../mesh/mesh.ts'
import type { SupervisedRuntimeOptions } from '../../supervisor/client.ts'
import { supervisorsIn } from '../../supervisor/find-supervisors.ts'
import { volumesDir } from '../../supervisor/layout.ts'
import { signalProcess } from '../../supervisor/processes.ts'
import { listFolder } from '../../system/files.ts'
import { syncFileSystem } from '../../system/programs.ts'
import { type Clock, within } from '../../util/clock.ts'
import { formatDuration } from '../../util/duration.ts'
import { BerthError, hasCode, messageOf } from '../../util/errors.ts'
import { writeExport } from '../audit/export.ts'
import type { Context } from '../command.ts'
import { confirm, requireTerminal } from '../confirm.ts'
import { checkDaemonFlags } from '../daemon-flags.ts'
import { workloadsOf } from '../demo/processes.ts'
import { openDiagnostics } from '../diagnostics.ts'
import { perUser } from '../service/files.ts'
import { packaged } from '../service/packaged.ts'
import { note, warn } from '../terminal.ts'

export interface ResetFlags {
  yes?: boolean
  config?: string
  timeout: number
}

export interface Reset {
  /** Absent if the store or the key could not be read. */
  node?: { name: string; id: string; mesh: string }
  stopped: { workload: string; slot: string; decision: string }[]
  volumes: string[]
  /** In the `volumes` of `former`: old copies that moves left, and the copies of unfinished moves. */
  setAside: string[]
  /** The folder of all that belonged to the old key. */
  former: string
  /** The export of its logs, if they could be read. */
  audit?: string
}

const stillRuns =
  'the daemon is running. Stop it, as with "systemctl stop berth", which leaves its workloads running. Then run this again'

/** Ends all that a state folder runs, and only then makes the folder a new one, but for its volumes. */
export async function reset(context: Context, flags: ResetFlags): Promise<Reset> {
  const options = await checkFolder(context, flags)
  const { dir } = options
  const former = new FormerState(dir)
  const clock = stoppable(systemClock)
  const closers: Closers = []
  try {
    const node = await openNode(options, clock, closers).catch((error: unknown) => warnOfUnreadable(dir, error))
    if (node?.hadHooks && !options.hasNodeFile) {
      throw new BerthError(
        'invalid',
        'this node has hooks, to run as its instances stop. Name its node file with --config',
      )
    }
    if (!flags.yes) await confirmReset(node ? `${node.member.name}, a ${node.member.role}` : dir)
    for (const supervisor of await supervisorsIn(dir)) signalProcess(supervisor, 'SIGCONT')
    const stopped = await within(systemClock, flags.timeout, stopAll(options, node, former))
    if (!stopped) {
      const why = `not everything had stopped after ${formatDuration(flags.timeout)}, so the node is not reset`
      throw new BerthError('outcome-unknown', `${why}. Check its disk and its container engine, and run this again`)
    }
    if (node) await exportTo(join(former.path, 'audit'), node)
    await former.deleteKey()
    clock.stop()
    await closeAll(closers)
    const path = await former.finish(new Date())
    return {
      node: node && { name: node.member.name, id: node.member.id, mesh: node.meshId },
      stopped,
      volumes: listFolder(volumesDir(dir)).filter((name) => !name.startsWith('.')),
      setAside: listFolder(volumesDir(path)),
      former: path,
      audit: existsSync(join(path, 'audit', fileNames.roster)) ? join(path, 'audit') : undefined,
    }
  } finally {
    clock.stop()
    await closeAll(closers)
  }
}

async function checkFolder(
  { dir: given, client, debug }: Context,
  flags: ResetFlags,
): Promise<SupervisedRuntimeOptions & { hasNodeFile: boolean }> {
  if (existsSync(given) && statSync(given).uid !== process.geteuid?.()) {
    throw new BerthError('forbidden', `${given} is another user's. Run this as the user that its daemon runs as`)
  }
  if (!new FormerState(given).isDue) {
    throw new BerthError('not-found', `there is no node in ${given}. Name its state folder with --dir`)
  }
  const dir = realpathSync(given)
  // A daemon that has found its store damaged goes on answering.
  const answer = await client.call('GET /v1/self').catch(() => undefined)
  if (answer && !answer.principal) throw new BerthError('conflict', stillRuns)
  const config = flags.config ?? (!perUser && existsSync(packaged.nodeFile) ? packaged.nodeFile : undefined)
  const { nodeFile } = await checkDaemonFlags({ config })
  const diagnostics = openDiagnostics(debug ? 'debug' : 'error', true)
  const hookDir = config === undefined ? dir : dirname(resolve(config))
  return { dir, nodeFile, hookDir, diagnostics, hasNodeFile: config !== undefined }
}

/** Resolves with nothing if the store is of no member. */
async function openNode(
  options: SupervisedRuntimeOptions,
  clock: Clock,
  closers: Closers,
): Promise<OfflineNode | undefined> {
  const store = await openStore(options.dir, clock, closers)
  const env = { clock, random: systemRandom, diagnostics: options.diagnostics }
  return isMemberStore(store.disk) ? OfflineNode.open(env, store, options) : undefined
}

function warnOfUnreadable(dir: string, error: unknown): undefined {
  if (hasCode(error, 'folder-in-use')) throw new BerthError('conflict', stillRuns)
  // With no key, an earlier reset has done all this.
  if (isDamage(error) && !existsSync(join(dir, 'key')) && existsSync(new FormerState(dir).path)) return
  warnOfDamage('its log cannot be exported, and no hook is run', error)
}

async function confirmReset(subject: string): Promise<void> {
  requireTerminal('resetting a node')
  note(`This cannot be undone. It stops all that runs on ${subject}, and deletes its key.`)
  if (!(await confirm('Reset it?'))) throw new BerthError('conflict', 'nothing was reset')
}

/** Stops every run, and then sets the old copies of volumes aside. */
async function stopAll(
  options: SupervisedRuntimeOptions,
  node: OfflineNode | undefined,
  former: FormerState,
): Promise<Reset['stopped']> {
  const unlogged = 'the stops may not be logged, hooks may not have run, and old copies of moved volumes stay'
  const emptied = await node?.empty(defaultUser()).catch((error: unknown) => warnOfDamage(unlogged, error))
  const { stopped = [], oldCopies = [] } = emptied ?? {}
  await stopRuns(options)
  requireNoProcesses(options.dir)
  await former.make()
  await former.takeVolumes(oldCopies)
  return stopped.map(({ workload, slot, slotLabel, id }) => ({
    workload,
    slot: String(slotLabel ?? slot),
    decision: id,
  }))
}

/** Without a cgroup a process can leave its run. */
function requireNoProcesses(dir: string): void {
  const left = workloadsOf(dir)
  if (left.length === 0) return
  const pids = left.map(({ pid }) => pid).join(' ')
  throw new BerthError('conflict', `processes of its workloads still run. End them, and run this again: kill ${pids}`)
}

/** Any other error ends the reset. */
function warnOfDamage(consequence: string, error: unknown): undefined {
  if (!isDamage(error)) throw error
  warn(`${consequence}: ${messageOf(error).split('. ')[0]}`)
}

/** If a mirror is damaged, the node's own log is exported alone. */
async function exportTo(path: string, node: OfflineNode, own = false): Promise<void> {
  await rm(path, { recursive: true, force: true })
  await mkdir(path)
  try {
    await writeExport(path, await node.logs(own))
  } catch (error) {
    warnOfDamage(own ? 'its log cannot be exported' : 'the logs that it mirrors are not exported', error)
    if (!own) return exportTo(path, node, true)
  }
  // Without the key it cannot be made again.
  await syncFileSystem(path)
}
