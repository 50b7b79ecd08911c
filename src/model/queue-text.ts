import { formatDuration } from '../util/duration.ts'
import { listSome } from '../util/list-some.ts'
import type { QueuedJob } from './queue.ts'

/** What the CLI and the dashboard both say of a waiting job. */
export const queueColumns = {
  by({ appliedBy: { node, user, scope } }: QueuedJob): string {
    return `${user ? `${user}@` : ''}${node}${scope ? ` (${scope})` : ''}`
  },
  use: ({ recentUseMs }: QueuedJob): string => (recentUseMs === 0 ? '0' : formatDuration(recentUseMs)),
  waitsFor({ place, message, reserved }: QueuedJob): string {
    if (place === null) return message
    const room = message.replace(/^no node will do/, 'room')
    return reserved.length > 0 ? `${room}; reserved on ${listSome(reserved)}` : room
  },
}
