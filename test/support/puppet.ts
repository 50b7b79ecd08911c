import { randomBytes } from 'node:crypto'
import type { Catalog } from '../../src/catalog/catalog.ts'
import { createCatalog } from '../../src/catalog/parts.ts'
import { Libp2pNetwork } from '../../src/daemon/adapters/libp2p-network.ts'
import { stoppable, systemClock, systemRandom } from '../../src/daemon/adapters/system.ts'
import type { LinkState } from '../../src/mesh/links.ts'
import { Mesh } from '../../src/mesh/mesh.ts'
import type { Role } from '../../src/model/node.ts'
import { specSchema } from '../../src/model/spec-rules.ts'
import { readTemplate, uidOf } from '../../src/model/workload.ts'
import { Authorizer } from '../../src/requests/authorizer.ts'
import { VersionBuilder } from '../../src/requests/changes/version-builder.ts'
import { nodePrincipal } from '../../src/requests/principal.ts'
import { Store } from '../../src/store/store.ts'
import type { Environment } from '../../src/util/environment.ts'
import { BerthError } from '../../src/util/errors.ts'
import { sha256 } from '../../src/util/hash.ts'
import { decodeTrusted, encode } from '../../src/wire/codec.ts'
import { type About, answerHeaderSchema, type Frame, type FrameOf } from '../../src/wire/frames.ts'
import { parseInvite } from '../../src/wire/invite.ts'
import { identityFromSeed, verifyStrictly } from '../../src/wire/keys.ts'
import { methods } from '../../src/wire/methods.ts'
import { verifySigned } from '../../src/wire/signing.ts'
import type { Cluster, TestNode } from './cluster.ts'
import type { Spec } from './node.ts'
import { MemoryDisk } from './store.ts'

/** A daemon as it names itself. */
export type Target = { id: string; mesh: string; addresses: string[] }
export const targetOf = (node: TestNode): Promise<Target> => node.client.call('GET /v1/self')

export interface Response {
  /** The refusal's code, or `ok`. */
  code: string
  /** The answer's body, decoded, and all the bytes that came. */
  // biome-ignore lint/suspicious/noExplicitAny: tests look into answers of every method
  body?: any
  bytes: Buffer
}

export const newId = () => randomBytes(12).toString('hex')

/** A node of a test's own mesh, with the real network and membership code, whose every message the test writes. */
export class Puppet {
  /** With `role: false` it founds a mesh of its own, and so is a stranger to the cluster. */
  static async join(cluster: Cluster, name: string, role: Role | false, scope?: string) {
    const inviter = cluster.nodes[0] as TestNode
    const invite = role ? parseInvite(await inviter.invite(role, { scope })) : undefined
    const errors: string[] = []
    const error = (fields: { err?: unknown }, message: string) => void errors.push(`${name}: ${message}: ${fields.err}`)
    const diagnostics = { debug() {}, info() {}, warn() {}, error }
    const env = { clock: stoppable(systemClock), random: systemRandom, diagnostics }
    const seed = randomBytes(32)
    const network = new Libp2pNetwork({ seed, listen: '127.0.0.1:0', diagnostics })
    cluster.closers.push(async () => {
      env.clock.stop()
      await network.stop()
      return errors
    })
    const facts = { version: 'puppet', labels: {}, runtimes: ['process'], capacity: {}, paths: [], warnings: [] }
    const store = new Store(new MemoryDisk(), env.clock)
    const options = { store, network, identity: identityFromSeed(seed), name, invite, facts }
    const mesh = await Mesh.open(env, options)
    const { catalog } = createCatalog(env.clock, mesh, undefined)
    await mesh.connect(options)
    mesh.start()
    const puppet = new Puppet(cluster, env, mesh, catalog, network)
    if (!role) return puppet
    // Not by `reach`, after which a stall of either process would have the link replaced, and its open calls fail.
    const { id } = await targetOf(inviter)
    await cluster.until(() => mesh.links.best(id)?.acknowledged)
    return puppet
  }

  private constructor(
    private readonly cluster: Cluster,
    private readonly env: Environment,
    readonly mesh: Mesh,
    readonly catalog: Catalog,
    private readonly network: Libp2pNetwork,
  ) {}

  /** Dials a daemon of its mesh as if work waited for it, until the two have taken each other's heartbeats. */
  async reach({ id }: Target) {
    await this.cluster.until(() => {
      this.mesh.dialer.dialEagerly(id)
      return this.mesh.links.best(id)?.acknowledged
    })
  }

  /** A request as a daemon would make it, but for the fields in `header`. */
  envelope(to: Target, method: string, body: unknown, header: object = {}, messageSigner = this.mesh.messageSigner) {
    const bytes = body instanceof Uint8Array ? body : encode(body)
    const ticket = this.mesh.presence.ticket(to.id)
    const fields = { method, to: to.id, ticket, nonce: newId(), body: sha256(bytes), ...header }
    return { t: 'request', header: messageSigner.sign('request', fields), body: bytes } satisfies FrameOf<'request'>
  }

  ask(to: Target, method: string, body: unknown, header?: object) {
    return this.send(to, this.envelope(to, method, body, header))
  }

  /** Asks by frame, or by stream if that is how the method is served. */
  async call(to: Target, name: string, body: unknown): Promise<Response> {
    const response = await this.ask(to, name, body)
    const method = methods.get(name)
    if (response.code !== 'unknown-method' || !method) return response
    try {
      const { answer, stream } = await this.mesh.streams.open(to.id, method, body)
      stream.destroy()
      return { code: 'ok', body: answer, bytes: Buffer.from(encode(answer)) }
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      return { code: error.code, bytes: Buffer.from(error.message) }
    }
  }

  /** Sends a frame, or any bytes. Resolves with the refusal, or with the answer once its signature has been checked. */
  async send(to: Target, frame: Frame | Uint8Array): Promise<Response> {
    const connection = this.mesh.links.best(to.id) ?? (await this.dial(to))
    const request = 'header' in frame ? sha256(frame.header) : undefined
    const responses: Response[] = []
    const stop = this.mesh.links.received.on(({ node }, reply) => {
      if (node !== to.id) return
      const bytes = Buffer.from(encode(reply))
      if (reply.t === 'refusal') responses.push({ code: reply.code, bytes })
      if (reply.t !== 'answer') return
      const { signer, value } = verifySigned(verifyStrictly, to.mesh, 'answer', reply.header, answerHeaderSchema)
      if (signer !== to.id || value.request !== request || value.body !== sha256(reply.body)) return
      responses.push(
        value.refused ? { code: value.refused.code, bytes } : { code: 'ok', body: decodeTrusted(reply.body), bytes },
      )
    })
    connection.link.send(frame instanceof Uint8Array ? frame : encode(frame))
    return this.cluster.until(() => responses[0], 'a response to the puppet').finally(stop)
  }

  /** Signs a workload that this puppet owns. Nobody hears of it but by a `place` or an `offer`. */
  workload(input: Spec) {
    const parts = { ...this.mesh, env: this.env, catalog: this.catalog, quotas: { covering: () => [] } }
    const { version } = new VersionBuilder({
      ...parts,
      authorizer: new Authorizer(parts, nodePrincipal(parts.roster.thisNode)),
    }).draft(specSchema.parse(input), {})
    const uid = uidOf(version.origin)
    const sealed = this.mesh.messageSigner.sign('record', { kind: 'workload', ...version })
    const placement = { slot: '0', round: 0, try: 1, generation: 1, template: readTemplate(version)?.hash as string }
    return {
      uid,
      version,
      sealed,
      place: { version: sealed, previous: false },
      unload: { workload: input.name, reason: 'the test says so' },
      /** The header's part for a new decision. */
      decide: (epoch = 1): { about: About } => ({
        about: { ...placement, uid, epoch, decision: newId(), entry: this.mesh.store.log.synced as About['entry'] },
      }),
      claim: (counter: number) => this.mesh.messageSigner.sign('record', { kind: 'claim', uid, counter }),
    }
  }

  private async dial({ id, addresses }: Target) {
    await this.network.dial(id, addresses, 20_000)
    return this.mesh.links.all().findLast(({ node }) => node === id) as LinkState
  }
}
