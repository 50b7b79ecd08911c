import { copyFile, cp, mkdir, mkdtemp } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import type { BerthClient } from '../../api/client.ts'
import type { Conversion } from '../../compose/convert.ts'
import type { Project } from '../../compose/load.ts'
import type { VolumeUse } from '../../compose/mounts.ts'
import { isWithin, outsideRemedy } from '../../compose/names.ts'
import type { Section } from '../../compose/section.ts'
import { packFolder } from '../../dataplane/archive/pack.ts'
import type { Spec } from '../../model/spec.ts'
import { type VolumeMount, volumeMountsOf } from '../../model/template.ts'
import { quote } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'
import { uploadFolder } from '../upload/folder.ts'
import { statOf } from './files.ts'
import { type Deployed, holdsVolume } from './placement.ts'

// The files and folders that a project mounts, laid out as `files` and `seed` need them.

function shellWord(word: string): string {
  return /^[\w./-]+$/.test(word) ? word : quote(word)
}

export class Sources {
  constructor(
    private readonly client: BerthClient,
    private readonly project: Project,
    private readonly conversion: Conversion,
    private readonly deployed: Deployed,
    /** An empty folder, which the caller removes. */
    private readonly staging: string,
  ) {}

  /** Points each spec at what is to be sent. Errors and warnings go to the project's findings. */
  async prepare(): Promise<void> {
    const { workloads, volumes } = this.conversion
    for (const { spec } of workloads) if (spec.files !== undefined) await this.stageFiles(spec)
    const uses = new Map<string, VolumeUse[]>()
    for (const use of volumes) uses.set(use.volume, [...(uses.get(use.volume) ?? []), use])
    for (const same of uses.values()) await this.chooseSeed(same)
    for (const { spec, service } of workloads) {
      for (const volume of Object.keys(this.deployed.specs.get(spec.name)?.volumes ?? {})) {
        if (!uses.has(volume))
          service.section.warn(
            `no longer mounts the volume ${volume}. Its data stays until: berth volume delete ${volume}`,
          )
      }
    }
  }

  /** The path with its links followed, if it may be sent. */
  private checked(section: Section, path: string): string | undefined {
    const { project } = this
    if (!project.mayRead(path))
      return section.refuse(`names ${project.shown(path)}, which leads to a path that ${outsideRemedy}`)
    const stats = statOf(path)
    if (stats && !stats.isFile() && !stats.isDirectory())
      return section.refuse(
        `names ${project.shown(path)}, which is a socket, pipe or device. Mount the host's by its absolute path`,
      )
    return project.machine.realPath(path)
  }

  private warnOfSecrets(section: Section, path: string): void {
    for (const source of this.conversion.secrets.values()) {
      if (source.from === 'file' && source.section.path.startsWith('secrets') && isWithin(source.path, path))
        section.warn(`holds the file of ${source.section.path}, which is sent along with it, and stored unencrypted`)
    }
  }

  /** Only what is mounted is sent, and not the rest of the project. */
  private async stageFiles(spec: Spec): Promise<void> {
    const folder = await mkdtemp(join(this.staging, 'files-'))
    const binds = this.conversion.sent.filter(({ service }) => service.name === spec.name)
    for (const { section, source, to, mustExist } of binds.toSorted((a, b) => a.source.length - b.source.length)) {
      const real = this.checked(section, source)
      const copy = resolve(folder, spec.fileMounts?.[to] ?? '')
      if (real === undefined || (statOf(copy) && copy !== folder)) continue
      const stats = statOf(real)
      this.warnOfSecrets(section, source)
      await mkdir(stats?.isFile() ? dirname(copy) : copy, { recursive: true })
      if (stats?.isFile()) await copyFile(real, copy)
      else if (stats) {
        // It refuses a folder that is too large before any of it is copied.
        const { entries, warnings } = await packFolder(real)
        for (const warning of warnings) section.warn(`names a folder of which ${warning}`)
        const sent = new Set([real, ...entries.map(({ path }) => join(real, path))])
        await cp(real, copy, { recursive: true, verbatimSymlinks: true, filter: (path) => sent.has(path) })
      } else if (mustExist) section.refuse(`names ${this.project.shown(source)}, which does not exist`)
      else section.warn(`names ${this.project.shown(source)}, which does not exist, so an empty folder is mounted`)
    }
    spec.files = folder
  }

  private async folderOf(real: string, name: string): Promise<string> {
    if (!statOf(real)?.isFile()) return real
    const folder = await mkdtemp(join(this.staging, 'seed-'))
    await copyFile(real, join(folder, name))
    return folder
  }

  /** A volume that exists keeps the seed that it was given, so that a change of the source restarts nothing. */
  private async chooseSeed(uses: VolumeUse[]): Promise<void> {
    const [{ volume, seed: source, external, section, service }] = uses.toSorted(
      (a, b) => Number(!!a.isInner) - Number(!!b.isInner),
    ) as [VolumeUse]
    const isHeld = holdsVolume(this.deployed, service.host, volume)
    if (external && isHeld === false)
      section.refuse(
        `names the external volume ${volume}, which ${service.host} does not have. Make it: berth volume import ${volume} --node ${service.host}`,
      )
    if (source === undefined) return
    const stored = [...this.deployed.specs.values()].flatMap(volumeMountsOf).filter(({ name }) => name === volume)
    const exists = isHeld ?? stored.length > 0
    const real = this.checked(section, source)
    if (real === undefined) return
    const stats = statOf(real)
    const name = basename(source)
    const wasFile = stored.every(({ path }) => path === name)
    const isFile = exists && stored.length > 0 ? wasFile && !stats?.isDirectory() : stats?.isFile()
    let seed = stored.find((mount) => mount.seed)?.seed
    if (!exists) {
      seed = stats && (await this.folderOf(real, name))
      if (stats) this.warnOfSecrets(section, source)
      else if (uses.some((use) => use.mustExist))
        section.refuse(`names ${this.project.shown(source)}, which does not exist`)
    } else if (stats && !(await this.isSame(real, name, seed))) {
      const shown = this.project.shown(source)
      const packed = stats.isFile() ? `${shellWord(dirname(shown))} ${shellWord(`./${name}`)}` : `${shellWord(shown)} .`
      const remedy = `tar -cf - -C ${packed} | berth volume import ${volume} --node ${service.host ?? 'NODE'} --replace`
      const users = [...new Set(uses.map((use) => use.service.name))].join(', ')
      section.warn(
        `was not sent: ${shown} is not what the volume ${volume} started from, and the volume keeps its data. To replace all of that data, suspend ${users} with --wait, and before you resume run: ${remedy}. To send it at each apply, mount it with :ro`,
      )
    }
    for (const { spec } of this.conversion.workloads) {
      for (const mount of [spec.volumes?.[volume] ?? []].flat() as Partial<VolumeMount>[]) {
        if (seed === undefined) delete mount.seed
        else mount.seed = seed
        if (isFile) mount.path = name
      }
    }
  }

  private async isSame(real: string, name: string, seed: string | undefined): Promise<boolean> {
    const hashOf = (folder: string): Promise<string> => uploadFolder(this.client, folder, { dryRun: true, quiet: true })
    try {
      const hash = await hashOf(await this.folderOf(real, name))
      return hash === (seed ?? (await hashOf(await mkdtemp(join(this.staging, 'empty-')))))
    } catch (error) {
      // What cannot be packed any more has changed, and is not needed.
      if (error instanceof BerthError) return false
      throw error
    }
  }
}
