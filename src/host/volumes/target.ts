import { timing } from '../../model/limits.ts'
import type { Actor } from '../../model/node.ts'
import { type Move, oldCopyName, volumesOf } from '../../model/volume-move.ts'
import { mayCancel } from '../../protocol/handover.ts'
import { within } from '../../util/clock.ts'
import { BerthError } from '../../util/errors.ts'
import type { MoveState, MoveStep } from '../../wire/volumes.ts'
import { enter, type MoveParts, requireFree, tooLateToCancel } from './steps.ts'

/** Work on a move's files, which goes on between two calls. */
interface Work {
  stop: AbortController
  /** It never rejects. */
  ended: Promise<unknown>
  failure?: unknown
  copying?: MoveState['copying']
}

/** The target's half of `protocol/handover.ts`. After a restart it does nothing until it is asked again. */
export class VolumeTarget {
  private readonly working = new Map<string, Work>()

  constructor(private readonly parts: MoveParts) {}

  async step(move: Move, step: MoveStep, actor: Actor): Promise<MoveState> {
    const { parts } = this
    const { store, host } = parts
    const phase = host.volumes.phaseOf(move.id)
    const stored = host.volumes.moves.get(move.id)
    if (phase === undefined && (step === 'look' || step === 'reserve')) this.requireRoomFor(move)
    if (step === 'reserve') {
      // Whoever goes on with a move wants another try, and not the failure of the last.
      if (this.working.get(move.id)?.failure) this.working.delete(move.id)
      if (phase === undefined) store.commit((tx) => enter(parts, tx, { move, phase: 'reserved' }, { actor }))
    } else if (step === 'copy' && phase === 'reserved') await this.follow(move, (work) => this.copy(move, work))
    else if (step === 'take' && stored && (phase === 'checked' || phase === 'taking')) {
      if (phase === 'checked') {
        const displaced = volumesOf(move).filter((name) => parts.disk.exists(name))
        store.commit((tx) => enter(parts, tx, { ...stored, phase: 'taking', displaced }, {}))
      }
      await this.follow(move, () => this.take(move, actor))
    } else if (step === 'finish' && phase === 'taken') {
      store.commit((tx) => enter(parts, tx, { move, phase: 'done' }, { actor }))
    } else if (step === 'cancel' && phase !== 'cancelled') await this.cancel(move, actor)
    return {
      phase: host.volumes.phaseOf(move.id),
      load: step === 'look' ? host.load() : undefined,
      copying: this.working.get(move.id)?.copying,
      kept: host.volumes.moves.get(move.id)?.displaced?.map((name) => oldCopyName(name, move)),
    }
  }

  private requireRoomFor(move: Move): void {
    const { host, disk, roster, store } = this.parts
    store.requireRoom()
    const usersOf = host.volumeUsers()
    for (const name of volumesOf(move)) {
      requireFree(this.parts, name)
      if (host.volumes.oldCopies.get(name) || (!disk.exists(name) && usersOf(name).length === 0)) continue
      const remedy = `If its data is not needed: berth volume delete ${name} --node ${roster.thisNode.name}`
      throw new BerthError('conflict', `it has a volume "${name}" of its own, which a move never replaces. ${remedy}`)
    }
  }

  /** Begins the work unless it is under way, and waits for it until the answer is due. Throws its failure, once. */
  private async follow(move: Move, run: (work: Work) => Promise<void>): Promise<void> {
    let work = this.working.get(move.id)
    if (!work) {
      const begun: Work = { stop: new AbortController(), ended: Promise.resolve() }
      this.working.set(move.id, begun)
      begun.ended = run(begun).then(
        () => this.working.delete(move.id),
        (error: unknown) => Object.assign(begun, { failure: error }),
      )
      work = begun
    }
    await within(this.parts.env.clock, 0.5 * timing.hostAnswerMs, work.ended)
    if (!work.failure) return
    if (this.working.get(move.id) === work) this.working.delete(move.id)
    throw work.failure
  }

  private async copy(move: Move, work: Work): Promise<void> {
    const { store, host, disk } = this.parts
    const { signal } = work.stop
    const digests = new Map(Object.entries(host.volumes.moves.get(move.id)?.digests ?? {}))
    for (const volume of volumesOf(move).filter((name) => !digests.has(name))) {
      const note = (bytes: number): void => {
        work.copying = { volume, bytes }
      }
      note(0)
      digests.set(volume, await disk.copy(move, volume, signal, note))
      if (signal.aborted) return
      store.commit((tx) => host.volumes.put(tx, { move, phase: 'reserved', digests: Object.fromEntries(digests) }))
    }
    const checked = { digests: Object.fromEntries(digests) }
    store.commit((tx) => enter(this.parts, tx, { move, phase: 'checked', ...checked }, checked))
  }

  private async take(move: Move, actor: Actor): Promise<void> {
    const { store, host, disk } = this.parts
    const { oldCopies, moves } = host.volumes
    const { displaced = [], digests = {} } = moves.get(move.id) ?? {}
    const names = volumesOf(move)
    await store.synced()
    for (const name of names) {
      const aside = displaced.includes(name) ? oldCopyName(name, move) : undefined
      await disk.install(move, name, { aside, hasData: digests[name] !== '' })
    }
    store.commit((tx) => {
      for (const name of displaced) oldCopies.put(tx, oldCopyName(name, move), oldCopies.get(name) ?? move.from)
      for (const name of names) oldCopies.delete(tx, name)
      enter(this.parts, tx, { move, phase: 'taken', displaced }, { actor, freed: names })
    })
  }

  private async cancel(move: Move, actor: Actor): Promise<void> {
    const { store, host, disk, env } = this.parts
    if (!mayCancel(host.volumes.phaseOf(move.id), false)) throw tooLateToCancel(this.parts, move)
    const work = this.working.get(move.id)
    // Stored first, so that no later step can take a copy that is half deleted.
    store.commit((tx) => enter(this.parts, tx, { move, phase: 'cancelled' }, { actor }))
    work?.stop.abort()
    const discard = async (): Promise<void> => {
      await work?.ended
      this.working.delete(move.id)
      await store.synced()
      await disk.discard(move)
    }
    await within(env.clock, 0.5 * timing.hostAnswerMs, discard())
  }
}
