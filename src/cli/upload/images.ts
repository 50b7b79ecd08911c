import type { BerthClient, NodeView } from '../../api/client.ts'
import { hashOf } from '../../dataplane/archive/blob-hash.ts'
import { readSavedImage } from '../../dataplane/images/saved-image.ts'
import { describeWrongPlatform, type Platform, runsOn } from '../../model/image.ts'
import { matches, parseSelector } from '../../model/selector.ts'
import type { Spec } from '../../model/spec.ts'
import { checkImage } from '../../supervisor/container/engine.ts'
import { readFromEngine } from '../../supervisor/container/engine-streams.ts'
import { type Inspected, idOf, inspectImage } from '../../supervisor/images/images.ts'
import type { Engine } from '../../supervisor/protocol.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { lowest } from '../../util/hash.ts'
import { orThrow } from '../events.ts'
import { startingOver } from '../failover.ts'
import { ProgressBar } from '../progress.ts'
import { note, warn } from '../terminal.ts'
import { getWorkload } from '../watch-workload.ts'
import { localEngines } from './engines.ts'

interface LocalImage {
  name: string
  engine: Engine
  found: Inspected & { Size?: number }
}

/** Sends the image of each spec with `push: true`, and puts its hash there. Every refusal comes before the first byte. */
export async function pushImages(client: BerthClient, specs: Spec[], dryRun: boolean): Promise<void> {
  const nodes = await client.call('GET /v1/nodes')
  const images = new Map<string, LocalImage>()
  const pushed = specs.filter(({ push }) => push === true)
  for (const spec of pushed) {
    const { image: name = '' } = spec
    const image = images.get(name) ?? (await findLocally(name, spec.name))
    images.set(name, image)
    checkPlatform(spec, { os: image.found.Os || 'linux', architecture: image.found.Architecture ?? '' }, nodes)
  }
  for (const image of images.values()) {
    const users = pushed.filter((spec) => spec.image === image.name)
    const present = dryRun ? [] : await presentImages(client, users)
    const hash = await startingOver(client, () => send(client, image, present, dryRun))
    for (const spec of users) spec.push = hash
  }
}

/** The hashes of the pushed images that these workloads have now. */
async function presentImages(client: BerthClient, specs: Spec[]): Promise<string[]> {
  const hashes: string[] = []
  for (const { name } of specs) {
    const push = (await getWorkload(client, name))?.spec.push
    if (typeof push === 'string') hashes.push(push)
  }
  return hashes
}

/** Where both engines have the name, the later build is the one that was meant. */
async function findLocally(name: string, workload: string): Promise<LocalImage> {
  checkImage(name)
  const env = process.env as Record<string, string>

  const faults: string[] = []
  const candidates: LocalImage[] = []
  for (const program of localEngines()) {
    const engine = { argv: [program], env }
    await inspectImage(engine, name).then(
      (found) => candidates.push({ name, engine, found }),
      (error: unknown) => faults.push(`${program}: ${messageOf(error)}`),
    )
  }
  const latest = lowest(candidates, ({ found }) => [-(Date.parse(found.Created ?? '') || 0)])
  if (latest) return latest
  const remedy = 'Build or pull it here first, or do not push it'
  throw new BerthError('not-found', `${workload}: ${name} is not on this machine (${faults.join('; ')}). ${remedy}`)
}

/** Refuses an image that none of the workload's possible hosts can run, and warns if only some can. */
export function checkPlatform(
  spec: Spec,
  platform: Platform,
  nodes: Pick<NodeView, 'id' | 'name' | 'labels' | 'runtimes'>[],
): void {
  const selector = parseSelector(spec.selector ?? '')
  const hosts = nodes.filter(
    ({ id, name, labels, runtimes }) =>
      runtimes.includes('container') &&
      matches(labels, selector) &&
      (spec.nodes?.some((node) => node === name || node === id) ?? true),
  )
  const wrong = hosts.filter(({ labels }) => !runsOn(platform, labels.arch ?? platform.architecture))
  const [first] = wrong
  if (!first) return
  const reason = `${spec.name}: ${describeWrongPlatform(spec.image ?? '', platform, first.name, first.labels.arch ?? '')}`
  if (wrong.length === hosts.length) throw new BerthError('invalid', reason)
  warn(`${reason}, or keep it off such hosts with "selector: arch=${platform.architecture}"`)
}

/** An image that is `present` goes to the daemon too, so that a copy which was lost is made again. */
async function send(
  client: BerthClient,
  { name, engine, found }: LocalImage,
  present: string[],
  dryRun: boolean,
): Promise<string> {
  let progress = new ProgressBar(found.Size || 1)
  async function* bytes(): AsyncGenerator<Buffer> {
    let readBytes = 0
    // By its id, since a name without a tag would save every tag.
    for await (const chunk of readFromEngine(engine, ['save', idOf(found)])) {
      yield chunk
      readBytes += chunk.length
      progress.show(`reading ${name}`, readBytes)
    }
  }
  const saved = bytes()
  try {
    if (dryRun) return (await readSavedImage(saved, hashOf)).config
    let layer = 0
    const request = { bytes: saved, timeoutMs: Number.POSITIVE_INFINITY }
    for await (const event of orThrow(client.lines('POST /v1/images', request))) {
      if (event.type !== 'progress' || event.layer !== layer) progress.clear()
      if (event.type === 'stored') {
        const layers = `${event.layers} ${event.layers === 1 ? 'layer' : 'layers'}`
        // The size is that of the whole image. How much of it a peer lacked is not known here.
        const size = `${layers}, ${(event.sizeBytes / 2 ** 20).toFixed(1)} MiB in all`
        note(`image ${name} ${present.includes(event.hash) ? 'unchanged' : `stored: ${size}`}, ${event.hash}`)
        return event.hash
      }
      if (event.layer !== layer) progress = new ProgressBar(event.sizeBytes)
      layer = event.layer
      progress.show(`sending layer ${layer} of ${event.layers} of ${name} to ${event.peer}`, event.storedBytes)
    }
    throw new BerthError('no-answer', 'the daemon stopped before the image was stored. It is safe to repeat')
  } finally {
    progress.clear()
    await saved.return(undefined)
  }
}
