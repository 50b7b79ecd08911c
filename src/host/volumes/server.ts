import { actorOf } from '../../mesh/actor.ts'
import { requireTrusted } from '../../model/node.ts'
import { BerthError } from '../../util/errors.ts'
import { listVolumes } from '../../wire/streams.ts'
import { moveVolumes } from '../../wire/volumes.ts'
import { stepOnSource } from './source.ts'
import type { MoveParts } from './steps.ts'
import { VolumeTarget } from './target.ts'

/** Lists this host's volumes, and takes its part in moves. */
export function serveMoves(parts: MoveParts): void {
  const { server, roster, host, disk } = parts
  const target = new VolumeTarget(parts)
  server.serve(listVolumes, async ({ from }) => {
    requireTrusted(from, 'list volumes')
    const paths = new Map((await disk.list()).map(({ name, path }) => [name, path]))
    const usersOf = host.volumeUsers()
    const volumes = [...new Set([...paths.keys(), ...host.volumes.moving()])].map((name) => ({
      name,
      path: paths.get(name) ?? '',
      usedBy: [...new Set(usersOf(name).map(({ workload }) => workload))],
      ...host.volumes.view(name),
    }))
    return { volumes, moves: host.volumes.moves.values().map(({ move }) => move) }
  })
  server.serve(moveVolumes, ({ from, body: { step, user, ...body } }) => {
    requireTrusted(from, 'move a volume')
    const move = host.volumes.moves.get(body.move.id)?.move ?? body.move
    const { id } = roster.thisNode
    if ((move.from === id) === (move.to === id)) {
      throw new BerthError('malformed', 'this node must be either the source or the target of the move')
    }
    const actor = actorOf(roster, from, user)
    return move.from === id ? stepOnSource(parts, move, step, actor) : target.step(move, step, actor)
  })
}
