import type { LoadOptions } from '../../compose/load.ts'
import { readWorkloads } from '../../model/document/read.ts'
import type { Spec } from '../../model/spec.ts'
import type { Applied } from '../../model/views.ts'
import { BerthError } from '../../util/errors.ts'
import type { ChangeOptions } from '../change.ts'
import type { Context } from '../command.ts'
import { readFiles } from '../compose/files.ts'
import type { ComposeOptions } from '../compose/flags.ts'
import type { Prepared } from '../compose/prepare.ts'
import { deadline } from '../retry.ts'
import { reportApplied } from '../rollout.ts'
import { print, warn } from '../terminal.ts'
import { reportDryRun } from './dry-run.ts'
import { leftBehind, type Pruned, prune } from './prune.ts'
import { removeOld, requireStartable } from './recreate.ts'
import { describeHolder, findHolders, removeHolders } from './volume-holders.ts'
import { withUploads } from './workload-file.ts'

export interface ApplyOptions extends ChangeOptions, ComposeOptions {
  dryRun?: boolean
  emptyVolumes?: boolean
  push?: boolean
  prune?: boolean
  recreate?: boolean
}

/** An upload that no workload names is kept for an hour, so after a wait this long it is sent again. */
const uploadsLastMs = 30 * 60_000

async function prepareWorkloads(
  { client }: Context,
  files: LoadOptions['files'],
  { push, dryRun }: ApplyOptions,
): Promise<Prepared> {
  const read = files.map(({ name, bytes }) => ({ name, specs: readWorkloads(bytes, name === '-' ? 'stdin' : name) }))
  if (push) await (await import('../compose/build.ts')).pushLocalImages(read.flatMap(({ specs }) => specs))
  const uploaded: Spec[][] = []
  for (const { name, specs } of read) uploaded.push(await withUploads(client, specs, name, dryRun))
  return { specs: uploaded.flat(), secrets: [], spared: [] }
}

/** Resolves with the exit status. */
export async function applyFiles(context: Context, options: ApplyOptions): Promise<number | undefined> {
  const { client, json } = context
  const { dryRun, ifGeneration, emptyVolumes } = options
  const { files, isCompose } = await readFiles(options)
  const prepare = isCompose ? (await import('../compose/prepare.ts')).prepareProject : prepareWorkloads
  const { specs, secrets, spared } = await prepare(context, files, options)
  const left = options.prune ? await leftBehind(client, specs, spared) : []
  const pruned = left.map(({ name, uid }): Pruned => ({ name, uid, action: 'deleted' }))
  const holders = await findHolders(client, specs, spared)
  for (const holder of options.prune ? [] : holders.filter(({ writes }) => writes)) {
    // A Compose file is the whole of its app, but workload files may each have a part.
    if (isCompose) throw new BerthError('conflict', describeHolder(holder))
    warn(describeHolder(holder))
  }
  const store = (dryRun?: boolean): Promise<Applied[]> =>
    client.call('POST /v1/workloads', {
      body: specs,
      query: { dryRun, ifGeneration, emptyVolumes, recreate: dryRun && options.recreate },
    })

  if (dryRun) {
    await reportDryRun(context, await store(true), { specs, secrets }, pruned)
    return undefined
  }
  const startMs = performance.now()
  if (options.recreate) {
    const planned = await store(true)
    requireStartable(planned, secrets.length > 0)
    await removeOld(client, planned, deadline(options.timeout))
    if (performance.now() - startMs > uploadsLastMs) await prepare(context, files, options)
  }
  const waitedMs = options.recreate ? performance.now() - startMs : 0
  const timeout = options.timeout === undefined ? undefined : Math.max(0, options.timeout - waitedMs)
  if (options.prune && holders.length > 0) {
    await store(true)
    await removeHolders(client, holders, timeout)
  }
  const all = secrets.length === 0 ? await store() : await storeWithSecrets(context, secrets, store)
  for (const view of left) {
    const isGone = holders.some((holder) => holder.view.uid === view.uid)
    if (!isGone) await prune(client, view, 'the file was applied, but')
    if (!json)
      print(`${view.name} ${isGone ? 'deleted' : 'is being deleted'}${view.spec.volumes ? '; its volumes stay' : ''}`)
  }
  return reportApplied(context, all, { ...options, timeout }, undefined, pruned)
}

/** No secret is changed for specs that would be refused. */
async function storeWithSecrets(
  context: Context,
  secrets: Prepared['secrets'],
  store: (dryRun?: boolean) => Promise<Applied[]>,
): Promise<Applied[]> {
  const { keepReceipts, setSecrets } = await import('../compose/secrets.ts')
  await store(true)
  await setSecrets(context, secrets)
  const all = await store()
  await keepReceipts(context, secrets)
  return all
}
