import { randomId } from '../model/clock.ts'
import { attempt, type Environment, every } from '../model/environment.ts'
import { BerthError } from '../model/errors.ts'
import { timing } from '../model/limits.ts'
import type { Facts, Member, NodeId } from '../model/node.ts'
import type { Cipher } from '../model/secret.ts'
import { nextSignal } from '../model/signal.ts'
import type { Disk } from '../store/disk.ts'
import type { Store } from '../store/store.ts'
import type { MemoryTable } from '../store/table.ts'
import type { Feeds } from '../wire/frames.ts'
import type { Invite } from '../wire/invite.ts'
import { type Identity, meshIdOf } from '../wire/keys.ts'
import { Notary } from '../wire/seal.ts'
import { Tickets } from '../wire/tickets.ts'
import { Caller } from './caller.ts'
import { Catalog } from './catalog.ts'
import { Claims } from './claims.ts'
import { Dialer, dialTimeoutMs } from './dialer.ts'
import { Directory } from './directory.ts'
import { Heartbeats } from './heartbeats.ts'
import { Invites, type StoredInvite } from './invites.ts'
import { presentInvite } from './join.ts'
import { Links } from './links.ts'
import type { Network } from './network.ts'
import type { MeshParts } from './parts.ts'
import { Presence } from './presence.ts'
import { Records } from './records.ts'
import { Replication } from './replication.ts'
import { Results } from './results.ts'
import { Roster } from './roster.ts'
import { Secrets } from './secrets.ts'
import { Server } from './server.ts'
import { Streams } from './streams.ts'
import { Checkpoints } from './witness/checkpoints.ts'
import { Exporter } from './witness/exporter.ts'
import { Forks } from './witness/forks.ts'
import { Mirrors } from './witness/mirrors.ts'
import { Positions } from './witness/positions.ts'
import { Publisher } from './witness/publisher.ts'
import { summariseStrangers } from './witness/strangers.ts'

export interface MeshOptions {
  store: Store
  network: Network
  identity: Identity
  /** Without one, the node replicates secrets, and can neither set nor read them. */
  cipher?: Cipher
  /** These two matter only until the node is a member. Without an invite it founds a mesh. */
  name: string
  invite?: Invite
  facts: Omit<Facts, 'addresses'>
}

/** Whether the node has founded or joined a mesh. */
export function isMemberStore(disk: Disk): boolean {
  return disk.get('meta/mesh') !== undefined
}

/** A node's membership, links, calls and replicated records. */
export class Mesh implements MeshParts {
  readonly id: NodeId
  readonly store: Store
  readonly notary: Notary
  readonly tickets: Tickets
  readonly records: Records
  readonly roster: Roster
  readonly directory: Directory
  readonly catalog: Catalog
  readonly claims: Claims
  readonly results: Results
  readonly secrets: Secrets
  readonly links: Links
  readonly presence: Presence
  readonly heartbeats: Heartbeats
  readonly dialer: Dialer
  readonly server: Server
  readonly caller: Caller
  readonly streams: Streams
  readonly replication: Replication
  readonly invites: Invites
  readonly checkpoints: Checkpoints
  readonly positions: Positions
  readonly forks: Forks
  readonly mirrors: Mirrors
  readonly publisher: Publisher
  readonly exporter: Exporter

  /** Resolves once the node is a member and listens. It says nothing to others before `start`. */
  static async open(env: Environment, options: MeshOptions): Promise<Mesh> {
    const { store, identity, invite, network } = options
    const stored = store.table<string>('meta').get('mesh')
    if (stored && invite && invite.mesh !== stored) {
      const remedy = 'Leave --join out, or use a new --dir to join the other'
      throw new BerthError(
        'invalid',
        `this state folder belongs to mesh ${stored}, and the invite is for another. ${remedy}`,
      )
    }
    // Another member's key would pass for its owner, with none of its promises.
    if (stored && store.table<NodeId>('meta').get('node') !== identity.id) throw wrongKey()
    const notary = new Notary(identity, stored ?? invite?.mesh ?? meshIdOf(identity.id))
    const mesh = new Mesh(env, options, notary, await store.memoryTable('cursor'), await store.memoryTable('invite'))
    await mesh.roster.load()
    await mesh.directory.load()
    await mesh.forks.load()
    await network.start(mesh.links)
    if (!stored) await mesh.enter(options)
    const publish = (): void => mesh.directory.publish({ ...options.facts, addresses: network.addresses() })
    attempt(env, "publishing this node's card", publish)
    // A machine may get its address after the daemon has started, or another one later.
    every(env, timing.addressesMs, "publishing this node's card", publish)
    // A member starts with a failing disk too: it has instances to look after.
    await store.synced().catch((error: unknown) => {
      if (!stored) throw error
    })
    return mesh
  }

  private constructor(
    private readonly env: Environment,
    { store, network, cipher }: MeshOptions,
    notary: Notary,
    cursors: MemoryTable<Feeds>,
    invites: MemoryTable<StoredInvite>,
  ) {
    this.id = notary.id
    this.store = store
    this.notary = notary
    this.tickets = new Tickets(env.clock, randomId(env.random, 12))
    this.records = new Records(store, notary)
    this.roster = new Roster(this.records, notary)
    this.directory = new Directory(store, this.records, this.roster, this.id)
    this.catalog = new Catalog(store, this.records, this.roster)
    this.claims = new Claims(store, this.records, this.roster, this.catalog)
    this.results = new Results(this.records, this.roster, this.catalog)
    this.secrets = new Secrets(this.records, this.roster, cipher)
    this.links = new Links(env, this.roster, this.id)
    this.presence = new Presence(env.clock, this.links, this.id)
    this.roster.admitted.on((node) => this.presence.expect(node))
    this.checkpoints = new Checkpoints(store.log, notary)
    this.positions = new Positions(this)
    this.forks = new Forks(env, this)
    this.heartbeats = new Heartbeats(env, this)
    this.dialer = new Dialer(env, this, network)
    this.server = new Server(env, this)
    this.caller = new Caller(env, this, this.server)
    this.streams = new Streams(env, this, this.caller, this.server)
    this.replication = new Replication(env, this, this.caller, this.server, cursors)
    this.invites = new Invites(env, this, invites)
    this.mirrors = new Mirrors(env, this, this.server)
    this.publisher = new Publisher(env, this, this.caller)
    this.exporter = new Exporter(this)
    summariseStrangers(env, this)
  }

  /** This node as it was admitted, even if it is out by now. */
  get self(): Member {
    const self = this.roster.known(this.id)
    if (!self) throw wrongKey()
    return self
  }

  start(): void {
    this.heartbeats.start()
    this.dialer.start()
  }

  /** Waits a while for a link to a member that this node may keep none to, such as a worker from a client. */
  async reach(node: NodeId): Promise<void> {
    if (this.presence.isOnline(node)) return
    this.dialer.urge(node)
    // A direct dial may have to time out before a relay is tried.
    await nextSignal(this.env.clock, this.links.up, (other) => other === node, dialTimeoutMs + timing.hostAnswerMs)
    if (!this.presence.isOnline(node))
      throw new BerthError('unreachable', `${this.roster.nameOf(node)} is offline. See: berth nodes`)
  }

  private async enter({ invite, name, network }: MeshOptions): Promise<void> {
    const chain = invite ? await presentInvite(this.env, this, network, invite, name) : []
    // No await from here on: all of this reaches the disk in one batch.
    for (const sealed of chain) this.records.merge(this.records.open(sealed), false)
    this.store.commit((tx) => {
      if (!invite) this.records.sign(tx, { kind: 'admission', node: this.id, name, role: 'peer' })
      else if (!this.roster.self)
        throw new BerthError('forged', 'could not join: the inviter is not a peer of that mesh')
      this.store.table<string>('meta').put(tx, 'mesh', this.notary.mesh)
      this.store.table<NodeId>('meta').put(tx, 'node', this.id)
    })
  }
}

function wrongKey(): BerthError {
  return new BerthError(
    'damaged',
    'the key is not the one that this state folder joined with. Restore the right key file',
  )
}
