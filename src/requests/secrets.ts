import type { Catalog } from '../catalog/catalog.ts'
import type { Secrets } from '../catalog/secrets.ts'
import { secretItem } from '../catalog/stored-bytes.ts'
import type { Directory } from '../mesh/directory.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import { requireFeature } from '../model/features.ts'
import * as field from '../model/fields.ts'
import { limits } from '../model/limits.ts'
import { mayUse, requireUse, withArticle } from '../model/node.ts'
import { decodeSecretValue, type SecretChange, type SecretView, secretsOf } from '../model/secret.ts'
import { randomId } from '../util/clock.ts'
import type { Environment } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import type { TimeSlicer } from '../util/time-slicer.ts'
import type { RecordOf } from '../wire/records.ts'
import type { Authorizer } from './authorizer.ts'
import { type QuotaCheckComponents, requireStorage } from './changes/quota-check.ts'
import type { Author, RecordWriter } from './record-writer.ts'

export interface SecretRequestsComponents extends QuotaCheckComponents {
  env: Environment
  roster: Roster
  directory: Directory
  replication: Replication
  catalog: Catalog
  secrets: Secrets
  authorizer: Authorizer
  writer: RecordWriter
  writeSlicer: TimeSlicer
}

/** What users do to secrets. Nothing here reads a value back. */
export class SecretRequests {
  constructor(private readonly components: SecretRequestsComponents) {}

  async set(name: string, bytes: Uint8Array, author: Author): Promise<SecretChange> {
    const { replication, secrets, roster, directory } = this.components
    this.checkName(name)
    const value = decodeSecretValue(bytes)
    await replication.refresh()
    // An earlier release could not encrypt it anew, and would call it damaged.
    if (typeof value !== 'string')
      requireFeature('binary-secrets', roster.peers, (node) => directory.facts(node), 'a secret that is not text')
    if (!secrets.get(name)?.value.box && (await secrets.all()).length >= limits.secrets)
      throw new BerthError('invalid', `a mesh holds at most ${limits.secrets} secrets. Delete some`)
    const content = await secrets.lock(name, value)
    await requireStorage(this.components, 'secret', [secretItem({ name, ...content })])
    return this.publish(name, content, author)
  }

  async delete(name: string, author: Author): Promise<SecretChange> {
    this.checkName(name)
    await this.components.replication.refresh()
    const { secrets } = this.components
    if (!secrets.get(name)?.value.box) {
      await secrets.learnNames()
      throw new BerthError(
        'not-found',
        `there is no secret "${name}".${secrets.suggest(name, name, this.components.authorizer.self)} See: berth secret list`,
      )
    }
    return this.publish(name, { readers: [], out: [] }, author)
  }

  async list(): Promise<SecretView[]> {
    const { replication, secrets, roster } = this.components
    const { self } = this.components.authorizer
    const { role, name } = self
    if (role !== 'peer' && role !== 'client')
      throw new BerthError(
        'forbidden',
        `${name} is ${withArticle(role)}, and knows of no secrets. Use a peer or a client`,
      )
    await replication.refresh()
    const visible = (await secrets.all()).filter(({ value }) => mayUse(self, value.name))
    return visible.map(({ value }) => ({
      name: value.name,
      version: value.version,
      changedAt: new Date(value.time).toISOString(),
      changedBy: { node: roster.nameOf(value.by), user: value.user },
      readers: value.readers.map((node) => roster.nameOf(node)),
      binary: value.binary,
    }))
  }

  private checkName(name: string): void {
    const problem = field.name.safeParse(name).error?.issues[0]?.message
    // The name is not quoted: it may be a value that was typed in the wrong place.
    if (problem) throw new BerthError('invalid', `a secret's name ${problem}`)
    requireUse(this.components.authorizer.self, name)
  }

  private async publish(
    name: string,
    content: Pick<RecordOf<'secret'>, 'box' | 'binary' | 'readers' | 'out'>,
    { user }: Author,
  ): Promise<SecretChange> {
    const { secrets, roster, authorizer, writer } = this.components
    const version = (secrets.get(name)?.value.version ?? 0) + 1
    const stamp = {
      by: authorizer.self.id,
      user,
      time: Math.floor(this.components.env.clock.wall()),
      nonce: randomId(this.components.env.random, 12),
    }
    const storedOn = await writer.publish({ kind: 'secret', name, version, ...stamp, rekeyed: 0, ...content })
    return { name, version, storedOn, peers: roster.peers.length, usedBy: await this.usersOf(name) }
  }

  private async usersOf(secret: string): Promise<string[]> {
    const { catalog, writeSlicer } = this.components
    const users: string[] = []
    for await (const entries of catalog.index.byName(this.components.authorizer.self.scope)) {
      await writeSlicer.map(
        entries,
        ({ name, uid }) => secretsOf(catalog.get(uid)?.template).includes(secret) && users.push(name),
      )
    }
    return users
  }
}
