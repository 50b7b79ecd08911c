import { spawn } from 'node:child_process'
import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import type { Conversion } from '../../compose/convert.ts'
import type { Project } from '../../compose/load.ts'
import { outsideRemedy } from '../../compose/names.ts'
import type { Build } from '../../compose/service.ts'
import type { Spec } from '../../model/spec.ts'
import { BerthError } from '../../util/errors.ts'
import { note } from '../terminal.ts'
import { localEngines } from '../upload/engines.ts'
import { statOf } from './files.ts'

// The container engine of the applying machine.

/** Its output is no result of ours, so it goes to stderr. */
function succeeds(engine: string, args: string[], { shown = false } = {}): Promise<boolean> {
  return new Promise((resolve) => {
    const child = spawn(engine, args, {
      stdio: shown ? ['ignore', 2, 2] : 'ignore',
      timeout: shown ? undefined : 60_000,
    })
    child.on('error', () => resolve(false)).on('close', (status) => resolve(status === 0))
  })
}

async function firstEngine(args: string[]): Promise<string | undefined> {
  for (const engine of localEngines()) if (await succeeds(engine, args)) return engine
  return undefined
}

/** Errors go to the project's findings. */
export function checkBuilds(project: Project, { workloads }: Conversion): void {
  for (const { context, isRemote, dockerfile, reads, section } of workloads.flatMap(
    ({ service }) => service.build ?? [],
  )) {
    for (const path of [...(isRemote ? [] : [context, dockerfile ?? context]), ...reads]) {
      if (!project.mayRead(path)) section.refuse(`names ${project.shown(path)}, which ${outsideRemedy}`)
      else if (!statOf(path)) section.refuse(`names ${project.shown(path)}, which does not exist`)
    }
  }
}

async function build(engine: string, { name, image }: Spec, recipe: Build, staging: string): Promise<void> {
  const { context, inline, flags } = recipe
  const file = inline === undefined ? recipe.dockerfile : join(staging, `${name}.Dockerfile`)
  if (file && inline !== undefined) await writeFile(file, inline)
  note(`building ${image} with ${engine}`)
  const args = ['build', `--tag=${image}`, ...(file ? [`--file=${file}`] : []), ...flags, context]
  if (!(await succeeds(engine, args, { shown: true })))
    throw new BerthError('unavailable', `the build of ${name} failed, so nothing was applied. Its output is above`)
}

/** Those that others wait for come first, since their images may be the others' base. */
export async function buildImages({ workloads }: Conversion, staging: string): Promise<void> {
  if (!workloads.some(({ service }) => service.build)) return
  const engine = await firstEngine(['info'])
  if (!engine) {
    const remedy = 'Install one, or name it in BERTH_ENGINE'
    throw new BerthError(
      'unavailable',
      `"build" runs on this machine, where ${localEngines().join(' or ')} does not answer. ${remedy}`,
    )
  }
  const waiting = new Map(workloads.map((workload) => [workload.spec.name, workload]))
  const visit = async (name: string): Promise<void> => {
    const workload = waiting.get(name)
    if (!workload) return
    waiting.delete(name)
    for (const earlier of workload.spec.after ?? []) await visit(earlier)
    if (workload.service.build) await build(engine, workload.spec, workload.service.build, staging)
  }
  for (const name of [...waiting.keys()]) await visit(name)
}

/** For `--push`: marks each image that this machine has. The hosts pull the others. */
export async function pushLocalImages(specs: Spec[]): Promise<void> {
  const wanted = specs.filter(({ image, push, pullSecret }) => image !== undefined && !push && !pullSecret)
  const found = new Map<string, string | undefined>()
  for (const spec of wanted) {
    const { image = '' } = spec
    if (!found.has(image)) found.set(image, await localName(image))
    const name = found.get(image)
    if (name) Object.assign(spec, { image: name, push: true })
  }
  const absent = [...found].flatMap(([image, name]) => (name ? [] : image))
  if (!specs.some(({ push }) => push)) {
    const why =
      absent.length > 0
        ? `${absent.join(', ')} is not on this machine. Build or pull it here first`
        : 'no workload has an image to send'
    throw new BerthError('not-found', `--push: ${why}`)
  }
  for (const image of absent) note(`${image} is not on this machine, so its hosts pull it`)
}

/** What Docker calls `docker.io/library/app`, podman calls `localhost/app` if it built it. */
async function localName(image: string): Promise<string | undefined> {
  for (const name of new Set([image, image.replace(/^docker\.io\/(library\/)?/, 'localhost/')])) {
    if (await firstEngine(['image', 'inspect', name])) return name
  }
  return undefined
}
