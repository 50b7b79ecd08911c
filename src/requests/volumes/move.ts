import { hasTag } from '../../model/image.ts'
import { timing } from '../../model/limits.ts'
import { type NodeId, requireTrusted } from '../../model/node.ts'
import type { CancelledMove, VolumeMoveEvent } from '../../model/transfers.ts'
import { type Move, volumesOf } from '../../model/volume-move.ts'
import { isAtRest, type Phase, releaseBeforeTake } from '../../protocol/handover.ts'
import { pause } from '../../util/clock.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { type MoveState, type MoveStep, moveVolumes } from '../../wire/volumes.ts'
import type { Authorizer } from '../authorizer.ts'
import {
  askForVolumes,
  asVolumeList,
  listWaitMs,
  noSuchVolume,
  onlyHolder,
  type VolumeListComponents,
  type VolumesByHost,
  withoutCopies,
} from './lists.ts'
import { type PlanComponents, planMove, requireCapacity } from './plan.ts'
import { type MoveQuotaComponents, requireQuotasAllow } from './quotas.ts'
import { type RemakeComponents, remakeWorkloads, requireRemakable, reviveWorkloads } from './workloads.ts'

export interface MoveComponents extends PlanComponents, MoveQuotaComponents, RemakeComponents, VolumeListComponents {
  authorizer: Authorizer
}

export interface MoveRequest {
  name: string
  to: string
  /** Needed only if several hosts have, or may have, a volume of that name. */
  from?: string
  dryRun?: boolean
  user?: string
}

const pollMs = timing.heartbeatMs / 10

/** Drives `protocol/handover.ts`. It stores nothing of the move, so any trusted node can go on with one that has stopped. */
export class VolumeMover {
  constructor(
    private readonly components: MoveComponents,
    private readonly user: string | undefined,
    private readonly emit: (event: VolumeMoveEvent) => Promise<void> = async () => {},
    private readonly signal?: AbortSignal,
  ) {}

  async move(request: Omit<MoveRequest, 'user'>): Promise<void> {
    const { roster, replication, catalog } = this.components
    const { name } = request
    const answers = await this.survey()
    const to = roster.find(request.to)
    const open = this.unfinished(answers, request)
    if (open && open.to !== to.id) {
      const remedy = `Finish that, or undo it: berth volume move ${name} --cancel`
      throw new BerthError('conflict', `"${name}" is being moved to ${roster.nameOf(open.to)}. ${remedy}`)
    }
    const list = withoutCopies(asVolumeList(roster, answers))
    let move = open
    if (!move) {
      const from = roster.find(request.from ?? onlyHolder(list, name, '--from'))
      if (!answers.has(from.id)) throw new BerthError('unreachable', `${from.name} did not answer. See: berth nodes`)
      if (!list.volumes.some((one) => one.name === name && one.node === from.name)) {
        throw noSuchVolume(name, `${from.name} has an old copy at most, and`)
      }
      if (from.id === to.id) return this.emit({ type: 'note', message: `"${name}" is on ${to.name} already` })
      await replication.refresh()
      move = await planMove(this.components, name, from, to)
      requireRemakable(this.components, move)
      await requireQuotasAllow(this.components, move)
      await this.step(move.from, move, 'look')
      const { load } = await this.step(move.to, move, 'look')
      if (load) requireCapacity(this.components, move, load)
    }
    const workloads = move.workloads.map((one) => one.name)
    const ends = { from: roster.nameOf(move.from), to: to.name }
    await this.emit({ type: 'plan', ...ends, volumes: volumesOf(move), workloads, resumed: open !== undefined })
    for (const { uid, name: workload } of move.workloads) {
      const spec = catalog.get(uid)?.template?.spec
      if (spec && hasTag(spec)) {
        const risk = `${to.name} looks up ${spec.image} anew, so ${workload} may start there in another version`
        await this.emit({
          type: 'note',
          message: `${risk}. To rule that out, first write its image as NAME@sha256:DIGEST`,
        })
      }
      const paths = spec?.mounts?.map((mount) => mount.from) ?? []
      if (paths.length === 0) continue
      await this.emit({
        type: 'note',
        message: `${workload} mounts ${paths.join(', ')} of its host, which is not moved`,
      })
    }
    if (request.dryRun) return
    await this.drive(move).catch((error: unknown) => {
      if (!(error instanceof BerthError) || error.cause === 'cancelled') throw error
      const remedy = `To go on: berth volume move ${name} --to ${to.name}. To undo it: berth volume move ${name} --cancel`
      throw new BerthError(error.code, `the move has stopped: ${error.message.replace(/\.$/, '')}. ${remedy}`)
    })
  }

  async cancel(request: Pick<MoveRequest, 'name' | 'from'>): Promise<CancelledMove> {
    const { roster } = this.components
    const answers = await this.survey()
    const move = this.unfinished(answers, request)
    if (!move) {
      const { silent } = asVolumeList(roster, answers)
      const doubt = silent.length > 0 ? `, but ${silent.join(', ')} did not answer` : ''
      throw new BerthError('not-found', `no host knows of an unfinished move of "${request.name}"${doubt}`)
    }
    // The source decides, so the target keeps its copies until the source has stored the cancel.
    if (!roster.isOut(move.from)) {
      await this.step(move.from, move, 'cancel')
      await reviveWorkloads(this.components, move, this.user)
    } else if (!roster.isOut(move.to) && (await this.step(move.to, move, 'look')).phase === 'checked') {
      const [from, to] = [move.from, move.to].map((id) => roster.nameOf(id))
      const remedy = `Finish the move: berth volume move ${request.name} --to ${to}`
      throw new BerthError('conflict', `${from} has been forgotten, so ${to} has the only copy. ${remedy}`)
    }
    const node = roster.nameOf(move.from)
    if (!roster.isOut(move.to)) {
      await this.step(move.to, move, 'cancel').catch((error: unknown) => {
        if (!hasCode(error, 'unreachable', 'no-answer')) throw error
        const rest = `${roster.nameOf(move.to)} did not answer, and may hold part of a copy. Cancel again when it is back`
        throw new BerthError(error.code, `the move is cancelled on ${node}. But ${rest}`)
      })
    }
    return { volumes: volumesOf(move), node }
  }

  private async drive(move: Move): Promise<void> {
    const { roster, replication } = this.components
    const onSource = async (step: MoveStep): Promise<{ phase?: Phase | 'forgotten'; stopping?: string[] }> =>
      roster.isOut(move.from) ? { phase: 'forgotten' } : this.uncancelled(move.from, move, step)
    const onTarget = (step: MoveStep): Promise<MoveState> => this.uncancelled(move.to, move, step)

    let source = await onSource('freeze')
    let target = await onTarget('reserve')
    while (source.phase === 'frozen' && !isAtRest(source.phase, source.stopping?.length ?? 0)) {
      await this.emit({ type: 'stopping', workloads: source.stopping ?? [] })
      await this.wait()
      source = await onSource('freeze')
    }
    if (target.phase === 'reserved' && source.phase === 'forgotten') {
      throw new BerthError('conflict', `${roster.nameOf(move.from)} was forgotten before the copy was complete`)
    }
    while (target.phase === 'reserved') {
      target = await onTarget('copy')
      if (target.copying) await this.emit({ type: 'copying', ...target.copying })
    }
    if (source.phase === 'frozen') {
      // The last moment at which the move can be cancelled.
      await replication.refresh()
      requireRemakable(this.components, move)
    }
    source = await onSource('release')
    if (source.phase && target.phase && releaseBeforeTake(source.phase, target.phase)) target = await onTarget('take')
    while (target.phase === 'taking') target = await onTarget('take')
    if (target.phase !== 'taken' && target.phase !== 'done') {
      throw new BerthError('conflict', `the source is ${source.phase}, and the target ${target.phase}`)
    }
    const workloads = await remakeWorkloads(this.components, move, this.user)
    await onSource('finish')
    await onTarget('finish')
    for (const name of target.kept ?? []) {
      await this.emit({ type: 'note', message: `the old copy on ${roster.nameOf(move.to)} is now called "${name}"` })
    }
    await this.emit({ type: 'moved', workloads })
  }

  private survey(): Promise<VolumesByHost> {
    const { authorizer, roster } = this.components
    requireTrusted(authorizer.self, 'move a volume')
    return askForVolumes(this.components, roster.hosts, listWaitMs)
  }

  private unfinished(answers: VolumesByHost, { name, from }: Pick<MoveRequest, 'name' | 'from'>): Move | undefined {
    const { roster } = this.components
    // A worker can speak only of its own part.
    const told = [...answers].flatMap(([id, { moves = [] }]) => moves.filter((one) => [one.from, one.to].includes(id)))
    const moves = [...new Map(told.map((move) => [move.id, move])).values()].filter(
      (move) => volumesOf(move).includes(name) && [undefined, move.from, roster.nameOf(move.from)].includes(from),
    )
    if (moves.every((move) => move.from === moves[0]?.from)) return moves[0]
    const sources = moves.map((move) => roster.nameOf(move.from)).join(', ')
    throw new BerthError('invalid', `${sources} are each moving a volume "${name}". Say which with --from`)
  }

  private async uncancelled(node: NodeId, move: Move, step: MoveStep): Promise<MoveState> {
    const state = await this.step(node, move, step)
    if (state.phase !== 'cancelled') return state
    const remedy = `If a host still lists it, clear that with: berth volume move ${volumesOf(move)[0]} --cancel`
    throw new BerthError('conflict', `the move has been cancelled. ${remedy}`, { cause: 'cancelled' })
  }

  private async step(node: NodeId, move: Move, step: MoveStep): Promise<MoveState> {
    const { dialer, caller } = this.components
    if (this.signal?.aborted) throw new BerthError('unavailable', 'nobody waits for it any more')
    await dialer.reach(node)
    return (await caller.call(node, moveVolumes, { move, step, user: this.user })).body
  }

  private wait(): Promise<void> {
    return pause(this.components.env.clock, pollMs, this.signal)
  }
}
