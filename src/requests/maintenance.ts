import type { Caller } from '../mesh/caller.ts'
import type { Dialer } from '../mesh/dialer.ts'
import type { Directory } from '../mesh/directory.ts'
import type { InviteUses } from '../mesh/joining/invite-uses.ts'
import type { Replication } from '../mesh/replication.ts'
import type { Roster } from '../mesh/roster.ts'
import { describeFlag } from '../model/invite.ts'
import { limits } from '../model/limits.ts'
import {
  builtInLabel,
  isHost,
  isTrusted,
  type Member,
  type NodeId,
  requireTrusted,
  type Settings,
  withArticle,
} from '../model/node.ts'
import type { HoldUp } from '../model/views.ts'
import { BerthError } from '../util/errors.ts'
import { canonicalJson } from '../util/hash.ts'
import { ready } from '../wire/methods.ts'
import { listHoldUps } from '../wire/queries.ts'
import type { Authorizer } from './authorizer.ts'
import type { PeerClient } from './peer-client.ts'
import type { Queries } from './queries/queries.ts'
import type { Author, RecordWriter } from './record-writer.ts'

export interface DrainState {
  /** The node runs nothing, and what left it is healthy elsewhere. */
  done: boolean
  holdUps: HoldUp[]
  /** Why it cannot be known to be done, if nothing is listed. */
  doubt?: string
}

export interface MaintenanceComponents {
  id: NodeId
  roster: Roster
  directory: Directory
  inviteUses: InviteUses
  dialer: Dialer
  caller: Caller
  replication: Replication
  authorizer: Authorizer
  writer: RecordWriter
  queries: Queries
  peers: PeerClient
}

/** What operators do to nodes. */
export class Maintenance {
  constructor(private readonly components: MaintenanceComponents) {}

  cordon(name: string, author: Author): Promise<void> {
    return this.change(name, author, (settings) => ({ ...settings, cordoned: true }))
  }

  /** Also ends a drain. What has moved stays where it is. */
  uncordon(name: string, author: Author): Promise<void> {
    return this.change(name, author, (settings, { id }) => {
      const flag = this.components.inviteUses.flag(id)
      if (flag) throw new BerthError('conflict', `${name} stays cordoned: ${describeFlag(flag, name)}`)
      return { ...settings, cordoned: false, draining: false }
    })
  }

  /** Begins a drain. `drainState` says how it goes. */
  drain(name: string, author: Author): Promise<void> {
    return this.change(name, author, (settings) => ({ ...settings, cordoned: true, draining: true }))
  }

  /** `null` removes a label. */
  label(name: string, changes: Settings['labels'], author: Author): Promise<void> {
    const builtIn = builtInLabel(Object.keys(changes))
    if (builtIn) throw new BerthError('invalid', `the label "${builtIn}" is set by Berth. Choose another key`)
    return this.change(name, author, (settings, { id }) => {
      const { claimed, invited } = this.components.directory.labelSources(id)
      const own = { ...claimed, ...invited }
      const labels = Object.entries({ ...settings.labels, ...changes }).filter(
        ([key, value]) => value !== null || Object.hasOwn(own, key),
      )
      if (labels.length > limits.labels)
        throw new BerthError('invalid', `a node takes at most ${limits.labels} labels. Remove some`)
      return { ...settings, labels: Object.fromEntries(labels) }
    })
  }

  async drainState(name: string): Promise<DrainState> {
    const { id } = this.host(name)
    const answers = await this.components.peers.askAll(listHoldUps, { node: id })
    const holdUps = answers.flatMap((answer) => answer.holdUps)
    const node = (await this.components.queries.nodes()).find((view) => view.id === id)
    if (!node?.draining) throw new BerthError('conflict', `${name} is not being drained: it has been uncordoned`)
    const doubt = !node.online
      ? `${name} is offline, so what it runs is not known. Wait for it, or if it is gone for good: berth node forget ${name}`
      : answers.some(({ knowsDrain }) => !knowsDrain)
        ? 'a peer has yet to hear of the drain'
        : node.instances > 0 && holdUps.length === 0
          ? `${name} has yet to report that it is empty, and no reachable peer owns what it last reported`
          : undefined
    return { done: holdUps.length === 0 && doubt === undefined, holdUps, doubt }
  }

  /** Lets a node take work again after a failed hook halted it. */
  async ready(name: string, { user }: Author): Promise<void> {
    const { id } = this.components.roster.find(name)
    if (id !== this.components.id) requireTrusted(this.components.authorizer.self, 'end a halt')
    await this.components.dialer.reach(id)
    await this.components.caller.call(id, ready, { user })
  }

  /** Ends a node's flag, and so its cordon, unless an operator has cordoned it too. */
  async accept(name: string, { user }: Author): Promise<void> {
    const { roster, inviteUses, replication, authorizer, writer } = this.components
    if (authorizer.self.role !== 'peer')
      throw new BerthError('forbidden', 'only a peer can accept a node. Run this on one')
    await replication.refresh()
    const { id } = roster.find(name)
    if (!inviteUses.flag(id) && !inviteUses.isAccepted(id))
      throw new BerthError('conflict', `${name} is not flagged, so there is nothing to accept. See: berth nodes`)
    await writer.write((tx) => [inviteUses.accept(tx, id, user).sealed])
  }

  async forget(name: string, { user }: Author): Promise<Pick<Member, 'id' | 'role'>> {
    const { roster, replication } = this.components
    if (this.components.authorizer.self.role !== 'peer')
      throw new BerthError('forbidden', 'only a peer can forget a node. Run this on one')
    // A forget voids every admission by that node which it does not list, and no peer takes the settings that it signed
    // from a worker afterwards. So learn of them first.
    await replication.refresh(roster.matching(name).some(isTrusted) ? roster.hosts : [])
    const { id, role } = roster.find(name)
    if (id === this.components.id)
      throw new BerthError('invalid', 'a node cannot forget itself. Run this on another peer')
    await this.components.writer.write((tx) => [roster.forget(tx, id, user).sealed])
    return { id, role }
  }

  private host(name: string): Member {
    requireTrusted(this.components.authorizer.self, 'change a node')
    const member = this.components.roster.find(name)
    if (!isHost(member)) throw new BerthError('invalid', `${name} is ${withArticle(member.role)}, and runs nothing`)
    return member
  }

  private async change(
    name: string,
    { user }: Author,
    edit: (settings: Settings, member: Member) => Settings,
  ): Promise<void> {
    const { roster, directory, replication } = this.components
    await replication.refresh(roster.matching(name))
    const member = this.host(name)
    const { cordoned, draining, labels } = directory.storedSettings(member.id)
    const next = edit({ cordoned, draining, labels }, member)
    if (canonicalJson(next) === canonicalJson({ cordoned, draining, labels })) return
    await this.components.writer.publish(directory.draftSettings(member.id, next, user))
  }
}
