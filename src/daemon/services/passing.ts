import { hasCode } from '../../model/errors.ts'

/** Whether a failure to reach a node may be gone when it is asked again. */
export function isPassing(error: unknown): boolean {
  return hasCode(error, 'unreachable', 'no-answer', 'expired', 'busy')
}
