import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Conversion, convert } from '../../compose/convert.ts'
import { type LoadOptions, Project } from '../../compose/load.ts'
import type { Spec } from '../../model/spec.ts'
import type { WorkloadView } from '../../model/views.ts'
import { messageOf } from '../../util/errors.ts'
import { unbuilt } from '../apply/dry-run.ts'
import { withUploads } from '../apply/workload-file.ts'
import type { Context } from '../command.ts'
import { note, warn } from '../terminal.ts'
import { buildImages, checkBuilds, pushLocalImages } from './build.ts'
import { thisMachine } from './files.ts'
import type { ComposeOptions } from './flags.ts'
import { chooseHost, commonestHost, type Deployed, listVolumes, placementOn } from './placement.ts'
import { markRevisions, type PendingSecret, pendingSecrets } from './secrets.ts'
import { Sources } from './sources.ts'

/** All that is left to do is to set the secrets and store the specs. */
export interface Prepared {
  specs: Spec[]
  secrets: PendingSecret[]
  /** What `--prune` leaves alone. */
  spared: string[]
}

type Options = ComposeOptions & { dryRun?: boolean; push?: boolean; prune?: boolean }

/** Converts a project for the host that it has or gets, builds its images, and sends them and its files. */
export async function prepareProject(
  context: Context,
  files: LoadOptions['files'],
  options: Options,
): Promise<Prepared> {
  const { client } = context
  const { scope } = await client.call('GET /v1/self')
  const load = (): Project => new Project({ ...options, files, scope }, thisMachine())
  const first = load()
  const listed = await client.call('GET /v1/workloads', { query: { prefix: `${first.name}-` } })
  const own = listed.filter(({ spec, deleting }) => spec.app === first.name && !deleting)
  const deployed: Deployed = { specs: new Map(own.map(({ name, spec }) => [name, spec as Spec])) }
  const draft = convert(first, placementOn(options.node ?? commonestHost([...deployed.specs.values()]), deployed))
  refuseOthers(first, draft, listed)
  if (draft.volumes.length > 0) deployed.volumes = await listVolumes(client)
  const host = await chooseHost(client, draft, deployed, options)

  const project = load()
  const conversion = convert(project, placementOn(host, deployed))
  const specs = conversion.workloads.map(({ spec }) => spec)
  const staging = await mkdtemp(join(tmpdir(), 'berth-compose-'))
  try {
    checkBuilds(project, conversion)
    const secrets = await pendingSecrets(context, project, conversion)
    await new Sources(client, project, conversion, deployed, staging).prepare()
    project.findings.throwIfWrong()
    for (const warning of project.findings.warnings) warn(warning)
    const left = own.filter(
      ({ name }) => !conversion.inactive.includes(name) && !specs.some((spec) => spec.name === name),
    )
    if (left.length > 0 && !options.prune)
      warn(`not in the file, and still there: ${left.map(({ name }) => name).join(', ')}. To remove them, add --prune`)
    markRevisions(specs, secrets, deployed)
    if (options.dryRun) skipBuilds(conversion, deployed)
    else await buildImages(conversion, staging)
    if (options.push) await pushLocalImages(specs)
    return { specs: await withUploads(client, specs, '-', options.dryRun, true), secrets, spared: conversion.inactive }
  } finally {
    await rm(staging, { recursive: true, force: true }).catch((error) =>
      warn(`${staging} is left behind: ${messageOf(error)}`),
    )
  }
}

/** Service `b-c` of project `a` has the name of service `c` of project `a-b`. */
function refuseOthers(project: Project, { workloads }: Conversion, listed: WorkloadView[]): void {
  for (const { spec, service } of workloads) {
    const other = listed.find((view) => view.name === spec.name && view.spec.app !== spec.app)
    if (other)
      service.section.refuse(
        `would replace the workload ${spec.name}, which is not of the app ${spec.app}. Rename it, or give --project-name`,
      )
  }
  project.findings.throwIfWrong()
}

function skipBuilds({ workloads }: Conversion, deployed: Deployed): void {
  const built = new Set(workloads.flatMap(({ spec, service }) => (service.build ? [spec.image] : [])))
  for (const { spec } of workloads)
    if (built.has(spec.image)) spec.push = deployed.specs.get(spec.name)?.push ?? unbuilt
  if (built.size > 0) note(`A dry run builds nothing, so it shows no change within ${[...built].join(', ')}`)
}
