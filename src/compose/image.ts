import { resolve } from 'node:path'
import { pairsOf } from './environment.ts'
import type { Project } from './load.ts'
import { qualifiedImage } from './names.ts'
import type { Section } from './section.ts'
import type { Service } from './service.ts'

export function convertImage(service: Service, project: Project): void {
  const { section } = service
  const [image, build, policy, platform] = ['image', 'build', 'pull_policy', 'platform'].map((key) =>
    section.get(key),
  ) as [Section, Section, Section, Section]
  const named = image.text()
  if (!named && !build.tree) section.refuse('needs an "image" or a "build"')
  service.set('image', named ? qualifiedImage(named) : `localhost/${service.name.replace(/[._-]{2,}/g, '-')}`, image)
  if (build.tree) convertBuild(service, project, build)
  const pull = policy.text()
  if (build.tree || pull === 'never') service.set('push', true, build.tree ? build : policy)
  if (pull !== undefined && !['never', 'missing', 'if_not_present', 'build'].includes(pull))
    policy.warn(`is ignored: ${build.tree ? 'apply builds the image' : 'a tag is resolved once for each release'}`)
  const wanted = platform.text()
  if (!wanted) return
  const [, os = 'linux', arch = ''] = /^(?:(\w+)\/)?(\w+)(?:\/\w+)?$/.exec(wanted.toLowerCase()) ?? []
  if (os !== 'linux' || arch === '')
    platform.refuse('is not supported: Berth runs Linux containers, such as linux/amd64')
  else if (arch !== 'linux') {
    const label = { x86_64: 'amd64', aarch64: 'arm64' }[arch] ?? arch
    service.set('selector', `arch=${label}`, platform)
    service.build?.flags.push(`--platform=linux/${label}`)
  }
}

function convertBuild(service: Service, project: Project, build: Section): void {
  const isUrl = (path: string): boolean => /^([a-z][\w+-]*:\/\/|git@|github\.com\/)/.test(path)
  const written = build.get('context').text() || '.'
  const isRemote = isUrl(written)
  const context = isRemote ? written : project.pathOf(build.get('context'), written)
  const flags: string[] = []
  const reads: string[] = []
  for (const [name, value] of pairsOf(project, build.get('args')))
    if (value !== undefined) flags.push(`--build-arg=${name}=${value}`)
  for (const [name, value] of build.get('labels').entries()) flags.push(`--label=${name}=${value.text() ?? ''}`)
  for (const [name, value] of build.get('extra_hosts').entries()) flags.push(`--add-host=${name}:${value.required()}`)
  for (const key of ['target', 'network']) {
    const value = build.get(key).text()
    if (value) flags.push(`--${key}=${value}`)
  }
  if (build.get('shm_size').bytes()) flags.push(`--shm-size=${build.get('shm_size').bytes()}`)
  if (build.get('no_cache').flag()) flags.push('--no-cache')
  if (build.get('pull').flag()) flags.push('--pull')
  for (const tag of build.get('tags').texts()) flags.push(`--tag=${qualifiedImage(tag)}`)
  for (const [name, value] of build.get('additional_contexts').entries()) {
    const place = value.required() ?? ''
    if (place.startsWith('service:')) value.refuse('is not supported: name an image or a folder')
    if (!isUrl(place)) reads.push(project.pathOf(value, place))
    flags.push(`--build-context=${name}=${isUrl(place) ? place : reads.at(-1)}`)
  }
  build.ignore({
    'cache_from cache_to': "the engine's own cache is used",
    'provenance sbom': 'no attestation is sent',
    platforms: 'one image is built, for "platform" or else for this machine',
  })
  build.unsupported({
    'secrets ssh privileged entitlements isolation ulimits':
      'build the image yourself, name it in "image", and apply with --push',
  })
  const file = build.get('dockerfile').text()
  const dockerfile = file && !isRemote ? resolve(context, file) : file || undefined
  const inline = build.get('dockerfile_inline').text()
  if (file && inline) build.refuse('has both "dockerfile" and "dockerfile_inline". Remove one')
  service.build = { context, isRemote, dockerfile, inline, flags, reads, section: build }
}
