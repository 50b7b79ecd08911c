import { messageOf } from '../../util/errors.ts'
import { sha256 } from '../../util/hash.ts'
import { runEngine } from '../container/engine.ts'
import type { Engine } from '../protocol.ts'
import { type ImageSource, type Inspected, idOf, inspectImage, isKnownAs, listImages, repositoryOf } from './images.ts'
import type { ImageRecords } from './records.ts'
import type { LoginFiles } from './registry-login.ts'

const pullErrorLength = 65_536
const mostKept = 64
const refusal = /unauthorized|authentication required|denied|no basic auth|invalid username/i

export interface PullRequest {
  engine: Engine
  /** As the workload has it. */
  name: string
  login: string | undefined
  signal: AbortSignal
}

/**
 * An engine's images as one workload may see them. An image that was pulled with a login is there only for those to
 * whom its registry has given it, and a pushed one for nobody: no name, id or pin leads to it.
 */
export class ImagePuller implements ImageSource {
  constructor(
    private readonly records: ImageRecords,
    private readonly logins: LoginFiles,
    private readonly request: PullRequest,
  ) {}

  async find(reference: string): Promise<Inspected | undefined> {
    const { engine, signal } = this.request
    const found = await inspectImage(engine, reference, signal).catch(() => undefined)
    return found && this.mayUse(found) ? found : undefined
  }

  async pull(reference: string): Promise<Inspected> {
    const { records, logins } = this
    const { login, signal } = this.request
    if (login === undefined) {
      return this.pullWith(reference, {}).catch((error: unknown) => {
        if (!refusal.test(messageOf(error))) throw error
        throw new Error(`${messageOf(error)}. If the image is private, name its login in "pullSecret"`)
      })
    }
    const key = await records.beginPull(reference)
    try {
      return await logins.with(reference, login, (env) => this.pullWith(reference, env, key))
    } finally {
      // The engine may have finished a pull that was given up.
      if (!signal.aborted) records.endPull(key)
    }
  }

  private mayUse(found: Inspected): boolean {
    const id = idOf(found)
    const record = this.records.get(id)
    if (record?.proofs) return record.proofs.includes(this.proofFor(id))
    if (record?.pushed && !isKnownAs(found, this.request.name)) return false
    if (record && !record.pushed) return true
    return !this.records.openPulls().some(([, reference]) => isKnownAs(found, reference))
  }

  private proofFor(id: string): string {
    const { name, login = '' } = this.request
    return sha256(JSON.stringify([id, repositoryOf(name), login]))
  }

  private async pullWith(reference: string, variables: Record<string, string>, key?: string): Promise<Inspected> {
    const { engine, name, login, signal } = this.request
    const before = await listImages(engine, signal)
    // Credentials and proxies may be anywhere in the daemon's environment, and a pull takes as long as it takes.
    const options = { signal, env: { ...process.env, ...variables }, timeoutMs: 0, errorLength: pullErrorLength }
    const printed = await runEngine(engine, ['pull', '--quiet', reference], options)
    // podman prints the id, which is surer than a short name that several images may answer to.
    const found = await inspectImage(engine, /^[0-9a-f]{64}$/m.exec(printed)?.[0] ?? reference, signal)
    const id = idOf(found)
    const known = this.records.get(id)
    if ((known?.proofs || known?.pushed) && !isKnownAs(found, name)) throw new Error('it is in no registry')
    const isNew = !before.has(id)
    const others = this.records.openPulls().filter(([other]) => other !== key)
    // What was here for all before stays so. One with no record may be from a pull that is under way or was cut short.
    const wasOpen = known ? !known.pushed : !isNew && !others.some(([, pulled]) => isKnownAs(found, pulled))
    if (!known && wasOpen) return found
    const isPrivate = !wasOpen && (login !== undefined || !(known || isNew))
    const proofs = known?.proofs ?? (isPrivate ? [] : undefined)
    const own = (found.RepoTags ?? []).filter((tag) => isNew || isTag(tag, reference))
    await this.records.put(id, {
      ...known,
      brought: isNew || (known?.brought ?? false),
      tags: latest(known?.tags ?? [], own),
      proofs: proofs && latest(proofs, [this.proofFor(id)]),
    })
    return found
  }
}

/** An engine may add a registry to a name, or leave Docker Hub's out. */
function isTag(tag: string, reference: string): boolean {
  const suffix = reference.slice(repositoryOf(reference).length) || ':latest'
  return tag.endsWith(suffix) && isKnownAs({ Id: '', RepoTags: [tag] }, reference)
}

const latest = (kept: string[], added: string[]): string[] => [...new Set([...kept, ...added])].slice(-mostKept)
