import type { BerthClient } from '../../api/client.ts'
import { endOf } from '../../model/workload-state.ts'
import { hasCode } from '../../util/errors.ts'
import { withRetry } from '../retry.ts'
import { getWorkload } from '../watch-workload.ts'
import type { Job } from './submit.ts'

/** Cancels that very job, and not one that has since taken its name. */
export function cancelJob(client: BerthClient, { name, uid }: Job): Promise<void> {
  const isOpen = async (): Promise<boolean> => {
    const view = await getWorkload(client, name)
    // Cancelling a job that has ended would hide how it ended.
    return view?.uid === uid && !view.deleting && !endOf(view)
  }
  const cancel = async (ifUid?: string): Promise<void> => {
    if (!(await isOpen())) return
    const request = { params: { name }, query: { ifUid }, body: { do: 'cancel' } } as const
    try {
      await client.call('POST /v1/workloads/:name/changes', request)
    } catch (error) {
      // A daemon of release 0.1 refuses the parameter, so there the look just before is the only guard.
      if (ifUid && hasCode(error, 'invalid') && error.message.includes('"ifUid"')) return cancel()
      if (!hasCode(error, 'conflict', 'not-found') || (await isOpen())) throw error
    }
  }
  return withRetry(() => cancel(uid))
}
