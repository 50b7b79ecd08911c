import { posix } from 'node:path'
import { quote } from '../util/text.ts'
import { definitionOf, externalName } from './definitions.ts'
import type { Project } from './load.ts'
import { isWithin, nameFrom, outsideRemedy, pathVolumeName } from './names.ts'
import type { Section } from './section.ts'
import { parseSize } from './section.ts'
import { formatSize, type Service } from './service.ts'

interface Mounted {
  service: Service
  section: Section
  to: string
  readOnly: boolean
}

/** Of a file or folder of the applying machine. */
export interface Bind extends Mounted {
  source: string
  /** Otherwise an empty folder stands in, as in Compose. */
  mustExist: boolean
}

export interface VolumeUse extends Mounted {
  volume: string
  /** The file or folder that a bind mount's volume starts from. */
  seed?: string
  mustExist?: boolean
  /** It is not written in the file, but lies in a bind mount that is. */
  isInner?: true
  external?: boolean
}

/** What services mount, to be resolved once all of them are read. */
export interface Mounts {
  binds: Bind[]
  volumes: VolumeUse[]
}

interface Written {
  type: string
  source: string
  to: string
  readOnly: boolean
}

export function targetOf(path: string): string {
  return posix.normalize(path).replace(/(?<=.)\/$/, '')
}

function shortForm(item: Section): Written | undefined {
  const text = item.required()
  if (text === undefined) return undefined
  if (/^[A-Za-z]:(\\|\/.*:\/)/.test(text) || text.startsWith('.\\'))
    return item.refuse('is a Windows path. Write it like ./data:/data')
  const parts = text.split(':')
  const [source = '', to = '', options = ''] = parts.length === 1 ? ['', text] : parts
  if (parts.length > 3 || !to || (parts.length > 1 && !source))
    return item.refuse('must be [SOURCE:]TARGET[:ro]. Is a variable not set?')
  for (const option of options.split(',')) {
    if (/^(z|Z|cached|delegated|consistent|nocopy)$/.test(option))
      item.warn(`has the option "${option}", which is ignored`)
    else if (!/^(ro|rw|r?private|)$/.test(option))
      item.refuse(`has the option ${quote(option)}, which is not supported. Use ro or rw`)
  }
  return { type: /^[./~]/.test(source) ? 'bind' : 'volume', source, to, readOnly: options.split(',').includes('ro') }
}

function longForm(item: Section): Written {
  const [bind, volume] = [item.get('bind'), item.get('volume')]
  item.ignore({ consistency: 'it is for Docker Desktop' })
  bind.ignore({ 'selinux recursive': 'Berth mounts in its own way' })
  if (!/^(r?private|)$/.test(bind.get('propagation').text() ?? ''))
    bind.unsupported({ propagation: 'mounts are private' })
  if (volume.get('nocopy').flag()) volume.ignore({ nocopy: 'a new volume starts with what the image has there' })
  volume.unsupported({ subpath: 'mount the whole volume, or give that folder a volume of its own' })
  volume.ignore({ labels: 'a volume is a folder on its host' })
  return {
    type: item.get('type').required() ?? 'volume',
    source: item.get('source').text() ?? '',
    to: item.get('target').required() ?? '/',
    readOnly: item.get('read_only').flag() ?? false,
  }
}

export function convertMounts(service: Service, project: Project, top: Section, mounts: Mounts): void {
  const all = service.section
    .get('volumes')
    .items()
    .flatMap((item) => {
      const written = item.isMapping ? longForm(item) : shortForm(item)
      if (written && !written.to.startsWith('/')) return item.refuse('needs a target that starts with "/"') ?? []
      return written ? [{ ...written, item, to: targetOf(written.to) }] : []
    })
  const tmpfs = new Map(
    service.section
      .get('tmpfs')
      .items()
      .map(tmpfsOf)
      .map((mount) => [targetOf(mount.to), mount]),
  )
  const last = new Map(all.map((mount) => [mount.to, mount]))
  for (const mount of all) {
    const { type, source, to, readOnly, item: section } = mount
    const mounted = { service, section, to, readOnly }
    if (last.get(to) !== mount) section.skip()
    else if (type === 'tmpfs') {
      const [size, mode] = [section.get('tmpfs').get('size').bytes(), section.get('tmpfs').get('mode')]
      const octal = mode.tree?.kind === 'text' && mode.tree.written === '1023' ? '1777' : mode.mode()
      tmpfs.set(to, { to, size: formatSize(size && Math.max(size, 2 ** 20)), mode: octal })
    } else if (type === 'bind') {
      const mustExist = section.isMapping && !section.get('bind').get('create_host_path').flag()
      if (source)
        convertBind(
          { ...mounted, source, mustExist },
          section.isMapping ? section.get('source') : section,
          project,
          mounts,
        )
      else section.refuse('needs a "source"')
    } else if (type !== 'volume') section.refuse(`has the type ${quote(type)}. Berth mounts volume, bind and tmpfs`)
    else if (!source)
      mounts.volumes.push({ ...mounted, volume: pathVolumeName(`${project.name}_${service.key}_anon`, to) })
    else convertVolume({ ...mounted, volume: source }, project, top, mounts)
  }
  service.add(
    'tmpfs',
    [...tmpfs].map(([to, mount]) => ({ ...mount, to })),
    service.section.get('tmpfs'),
  )
}

function convertBind(bind: Bind, written: Section, project: Project, mounts: Mounts): void {
  const { service, section, source, to, readOnly } = bind
  const path = project.pathOf(written, source)
  const startsHere = written.tree?.kind === 'text' && /^\$\{?PWD\b/.test(written.tree.written)
  if (/^[/~]/.test(source) && !startsHere) {
    if (source.startsWith('~'))
      section.warn(`mounts ${path} of the host that runs it: "~" is your home folder on this machine`)
    service.add('mounts', [{ from: path, to, readOnly }], section)
  } else if (project.options.allowOutside || isWithin(path, project.dir)) mounts.binds.push({ ...bind, source: path })
  else section.refuse(`mounts ${project.shown(path)}, which ${outsideRemedy}`)
}

function convertVolume(use: VolumeUse, project: Project, top: Section, mounts: Mounts): void {
  const definition = definitionOf(top, 'volumes', use.volume, use.section)
  if (!definition) return
  const external = externalName(definition, use.volume)
  const [driver, options] = [definition.get('driver'), definition.get('driver_opts')]
  definition.ignore({ labels: 'a volume is a folder on its host' })
  const remedy = 'a volume is a folder on its host. Mount the storage there, and name its path'
  if ((driver.text() || 'local') !== 'local') driver.refuse(`is not supported: ${remedy}`)
  if (options.entries().length === 0) {
    const volume = nameFrom(external ?? (definition.get('name').text() || `${project.name}_${use.volume}`))
    mounts.volumes.push({ ...use, volume, external: external !== undefined })
  } else if (/^(r?bind(,rw)?|rw,r?bind)$/.test(options.get('o').text() ?? '')) {
    options.get('type').text()
    const device = options.get('device')
    convertBind({ ...use, source: device.required() ?? '.', mustExist: true }, device, project, mounts)
  } else options.refuse(`is not supported: ${remedy}`)
}

/** From `/run:size=64m,mode=1777`. */
function tmpfsOf(item: Section): { to: string; [option: string]: unknown } {
  const [to = '', options = ''] = (item.required() ?? '').split(/:(.*)/)
  const mount: ReturnType<typeof tmpfsOf> = { to }
  for (const option of options.split(',')) {
    const [key = '', value = ''] = option.split('=')
    if (key === 'size' && parseSize(value)) mount.size = formatSize(Math.max(parseSize(value) ?? 0, 2 ** 20))
    else if (key === 'mode') mount.mode = value
    else if (key === 'exec') mount.exec = true
    else if (key === 'uid' || key === 'gid') {
      item.warn('has an owner, which is ignored: every user of the container may write there')
    } else if (!['', 'rw', 'noexec', 'nosuid', 'nodev'].includes(key))
      item.refuse(`has the option "${option}". Use size, mode or exec`)
  }
  return /\b[ug]id=/.test(options) ? { ...mount, mode: '1777' } : mount
}
