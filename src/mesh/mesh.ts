import { timing } from '../model/limits.ts'
import type { Facts, NodeId } from '../model/node.ts'
import type { Retention } from '../model/retention.ts'
import type { Disk } from '../store/disk.ts'
import { Packer } from '../store/packer.ts'
import type { Store } from '../store/store.ts'
import type { MemoryTable } from '../store/table.ts'
import { randomId } from '../util/clock.ts'
import { type Environment, every, inBackground } from '../util/environment.ts'
import { BerthError } from '../util/errors.ts'
import type { Invite } from '../wire/invite.ts'
import { type Identity, meshIdOf } from '../wire/keys.ts'
import { MessageSigner } from '../wire/signing.ts'
import { Tickets } from '../wire/tickets.ts'
import { Caller } from './caller.ts'
import { Dialer } from './dialer.ts'
import { Directory } from './directory.ts'
import { Heartbeats } from './heartbeats.ts'
import { InviteUses } from './joining/invite-uses.ts'
import { Invites } from './joining/invites.ts'
import { presentInvite } from './joining/join.ts'
import { JoinServer } from './joining/join-server.ts'
import { Links } from './links.ts'
import type { Network } from './network.ts'
import { News } from './news.ts'
import { Pings } from './pings.ts'
import { Presence } from './presence.ts'
import { Records } from './records.ts'
import type { StoredCursor } from './replication/cursors.ts'
import { Replication } from './replication.ts'
import { Roster, wrongKey } from './roster.ts'
import { Server } from './server.ts'
import { Starts } from './starts.ts'
import { Streams } from './streams.ts'
import { Tokens } from './tokens.ts'
import { UserScopes } from './user-scopes.ts'
import { Checkpoints } from './witness/checkpoints.ts'
import { Exporter } from './witness/exporter.ts'
import { Forks } from './witness/forks.ts'
import { Mirrors } from './witness/mirrors.ts'
import { Positions } from './witness/positions.ts'
import { Pruner } from './witness/pruner.ts'
import { Publisher } from './witness/publisher.ts'
import { ReadHolds } from './witness/read-holds.ts'
import { Refusals } from './witness/refusals.ts'
import { summariseStrangers } from './witness/strangers.ts'

export interface MeshOptions {
  store: Store
  network: Network
  identity: Identity
  /** `name` and `invite` are used on the first start only. Without an invite the node founds a mesh. */
  name: string
  invite?: Invite
  facts: Omit<Facts, 'addresses'>
  /** The setting in force, which a reload may change. Without it everything is kept. */
  retention?(): Retention
}

/** Whether the node has founded or joined a mesh. */
export function isMemberStore(disk: Disk): boolean {
  return disk.get('meta/mesh') !== undefined
}

/** Creates and connects the parts of the mesh. Each part declares which of the others it needs. */
export class Mesh {
  readonly id: NodeId
  readonly store: Store
  readonly messageSigner: MessageSigner
  readonly tickets: Tickets
  readonly records: Records
  readonly roster: Roster
  readonly tokens: Tokens
  readonly userScopes: UserScopes
  readonly directory: Directory
  readonly links: Links
  readonly presence: Presence
  readonly pings: Pings
  readonly news: News
  readonly heartbeats: Heartbeats
  readonly dialer: Dialer
  readonly server: Server
  readonly caller: Caller
  readonly starts: Starts
  readonly streams: Streams
  readonly replication: Replication
  readonly invites: Invites
  readonly inviteUses: InviteUses
  readonly joinServer: JoinServer
  readonly checkpoints: Checkpoints
  readonly positions: Positions
  readonly forks: Forks
  readonly mirrors: Mirrors
  readonly publisher: Publisher
  readonly readHolds: ReadHolds
  readonly exporter: Exporter
  readonly packer: Packer
  readonly pruner: Pruner
  readonly refusals: Refusals
  private facts: MeshOptions['facts'] | undefined
  private publishInfo: (() => void) | undefined

  /** Loads the stored membership. Every kind of record must have its rule before `connect`. */
  static async open(env: Environment, options: MeshOptions): Promise<Mesh> {
    const { store, identity, invite } = options
    const stored = store.table<string>('meta').get('mesh')
    if (stored && invite && invite.mesh !== stored) {
      const remedy = 'Leave --join out, or to join the other first run "berth node reset", which stops its workloads'
      throw new BerthError(
        'invalid',
        `this state folder belongs to mesh ${stored}, and the invite is for another. ${remedy}`,
      )
    }
    // With another member's key this node would act as that member, without the state that it had promised to keep.
    if (stored && store.table<NodeId>('meta').get('node') !== identity.id) throw wrongKey()
    const messageSigner = new MessageSigner(identity, stored ?? invite?.mesh ?? meshIdOf(identity.id))
    const mesh = new Mesh(env, options, messageSigner, await store.memoryTable('cursor'))
    await mesh.roster.load()
    await mesh.tokens.load()
    await mesh.userScopes.load()
    mesh.inviteUses.load()
    await mesh.directory.load()
    await mesh.invites.load()
    await mesh.forks.load()
    return mesh
  }

  /** Resolves once the node is a member and listens. It sends no heartbeat before `start`. */
  async connect(options: MeshOptions): Promise<void> {
    const { env, store } = this
    const { network } = options
    const wasMember = store.table<string>('meta').get('mesh') !== undefined
    await network.start(this.links)
    if (!wasMember) await this.foundOrJoin(options)
    const publish = (): void =>
      this.directory.publish({ ...(this.facts ?? options.facts), addresses: network.addresses() })
    this.publishInfo = () => inBackground(env, "publishing this node's info", publish)
    this.publishInfo()
    // A machine may get its address after the daemon has started, or another one later.
    every(env, timing.addressesMs, "publishing this node's info", publish)
    // An existing member starts even if its disk fails, because it may have running instances to manage.
    await store.synced().catch((error: unknown) => {
      if (!wasMember) throw error
    })
  }

  /** Replaces what this node was started with, and tells the mesh as soon as the disk allows. */
  changeFacts(facts: MeshOptions['facts']): void {
    this.facts = facts
    this.publishInfo?.()
  }

  private constructor(
    private readonly env: Environment,
    { store, network, retention = () => ({}) }: MeshOptions,
    messageSigner: MessageSigner,
    cursors: MemoryTable<StoredCursor>,
  ) {
    this.id = messageSigner.id
    this.store = store
    this.messageSigner = messageSigner
    this.tickets = new Tickets(env.clock, randomId(env.random, 12))
    this.records = new Records(store, messageSigner)
    this.roster = new Roster(this.records, messageSigner)
    this.tokens = new Tokens(env, this)
    this.userScopes = new UserScopes(this)
    this.inviteUses = new InviteUses(env, this)
    this.directory = new Directory(store, this.records, this.roster, this.inviteUses, this.id)
    this.links = new Links(env, this.roster, this.id)
    this.presence = new Presence(env.clock, this.links, this.id)
    this.roster.admitted.on((node) => this.presence.expect(node))
    this.checkpoints = new Checkpoints(store.log, messageSigner)
    this.positions = new Positions(this)
    this.forks = new Forks(env, this)
    this.pings = new Pings(env, this)
    this.news = new News(this)
    this.heartbeats = new Heartbeats(env, this)
    this.dialer = new Dialer(env, this, network)
    this.server = new Server(env, this)
    this.caller = new Caller(env, this, this.server)
    this.starts = new Starts(env.clock)
    this.streams = new Streams(env, this, this.caller, this.server)
    this.replication = new Replication(env, this, this.caller, this.server, cursors)
    this.invites = new Invites(env, this)
    this.joinServer = new JoinServer(env, this)
    this.mirrors = new Mirrors(env, this, this.server)
    this.publisher = new Publisher(env, this, this.caller)
    this.readHolds = new ReadHolds(env.clock)
    this.exporter = new Exporter(env, this)
    this.packer = new Packer(env, store, async () => (await this.mirrors.allTrees()).map(([, tree]) => tree))
    this.pruner = new Pruner(env, this, retention)
    this.refusals = new Refusals(env, this)
    summariseStrangers(env, this)
  }

  start(): void {
    this.replication.start()
    this.heartbeats.start()
    this.dialer.start()
    this.joinServer.start()
    this.pruner.start()
  }

  private async foundOrJoin({ invite, name, network }: MeshOptions): Promise<void> {
    const chain = invite ? await presentInvite(this.env, this.links, network, invite, name) : []
    // No await from here on: all of this reaches the disk in one batch.
    for (const sealed of chain) this.records.merge(this.records.open(sealed), false)
    this.store.commit((tx) => {
      if (!invite) this.records.sign(tx, { kind: 'admission', node: this.id, name, role: 'peer' })
      else if (!this.roster.self)
        throw new BerthError('forged', 'could not join: the inviter is not a peer of that mesh')
      this.store.table<string>('meta').put(tx, 'mesh', this.messageSigner.mesh)
      this.store.table<NodeId>('meta').put(tx, 'node', this.id)
    })
  }
}
