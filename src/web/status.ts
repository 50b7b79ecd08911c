import { isHost } from '../model/roles.ts'
import type { DecisionView, InstanceView, NodeView } from '../model/views.ts'
import type { Tone } from '../model/workload-state.ts'

export { stateOf as workloadStatus } from '../model/workload-state.ts'
export type { Tone }

export interface DisplayStatus {
  tone: Tone
  word: string
}

/** What needs a person comes first. */
export const urgency: Record<Tone, number> = { bad: 0, warn: 1, busy: 2, good: 2, idle: 3 }

export function nodeStatus(node: NodeView): DisplayStatus {
  if (node.flagged) return { tone: 'bad', word: node.online ? 'Flagged' : 'Flagged, offline' }
  // A laptop that is away is no trouble.
  if (!node.online) return { tone: node.role === 'client' ? 'idle' : 'bad', word: 'Offline' }
  if (!isHost(node)) return { tone: 'good', word: 'Online' }
  if (node.draining) return node.instances > 0 ? { tone: 'busy', word: 'Draining' } : { tone: 'idle', word: 'Drained' }
  if (node.cordoned) return { tone: 'idle', word: 'Cordoned' }
  return node.ready ? { tone: 'good', word: 'Ready' } : { tone: 'warn', word: 'Not ready' }
}

export function instanceStatus({ state, healthy, exitCode, reason }: InstanceView): DisplayStatus {
  switch (state) {
    case 'running':
      return healthy ? { tone: 'good', word: 'healthy' } : { tone: 'warn', word: 'not healthy' }
    case 'exited':
      if (reason === 'Stopped') return { tone: 'idle', word: 'stopped' }
      return { tone: exitCode === 0 ? 'idle' : 'bad', word: `exited ${exitCode ?? `(${reason})`}` }
    case 'unknown':
      return { tone: 'warn', word: state }
    case 'backoff':
      return { tone: 'bad', word: state }
    default:
      return { tone: 'busy', word: state }
  }
}

const decisionTones: Record<DecisionView['state'], Tone> = {
  sent: 'busy',
  unsettled: 'warn',
  placed: 'good',
  adopted: 'good',
  refused: 'bad',
  unloading: 'idle',
  unloaded: 'idle',
  ended: 'idle',
}

export function decisionStatus({ state, exitCode }: Pick<DecisionView, 'state' | 'exitCode'>): DisplayStatus {
  return { tone: state === 'ended' && exitCode !== 0 ? 'bad' : decisionTones[state], word: state }
}
