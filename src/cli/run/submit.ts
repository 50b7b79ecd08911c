import type { BerthClient } from '../../api/client.ts'
import type { SpecInput } from '../../model/spec.ts'
import type { WorkloadView } from '../../model/views.ts'
import { endOf, runsOnce, stateOf } from '../../model/workload-state.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { withRetry } from '../retry.ts'
import { warn } from '../terminal.ts'
import { getWorkload } from '../watch-workload.ts'

export interface Job {
  name: string
  uid: string
}

export interface Submission {
  spec: SpecInput
  /** Whether a job of that name that has ended is run again. */
  again?: boolean
  emptyVolumes?: boolean
  /** By default a warning is printed. */
  onWarning?(text: string): void
}

/** The job of that name, if there is one. It throws unless that has ended. */
async function endedJob(client: BerthClient, name: string): Promise<WorkloadView | undefined> {
  const view = await getWorkload(client, name)
  if (!view || !runsOnce(view)) return undefined
  // The daemon refuses one that is being deleted, and says what to do.
  if (view.deleting || endOf(view)) return view
  const remedy = `Wait for it, run another beside it with --name, or stop it: berth cancel ${name}`
  throw new BerthError('conflict', `${name} has not ended (${stateOf(view).word}), and is left as it is. ${remedy}`)
}

/** Starts the job once. If an answer is lost, it finds out whether the job is there. */
export async function submit(client: BerthClient, submission: Submission): Promise<Job> {
  const { spec: body, again, emptyVolumes, onWarning = warn } = submission
  const { name } = body
  const ended = again ? await endedJob(client, name) : undefined
  // A job that has ended starts again only in a new generation, so these rule out a run that has begun meanwhile.
  const preconditions = ended ? { ifUid: ended.uid, ifGeneration: ended.generation, rerun: true } : { ifGeneration: 0 }
  const sentAt = Date.now()
  const create = async (): Promise<Job> => {
    const request = { params: { name }, query: { ...preconditions, emptyVolumes }, body }
    const { uid, warnings } = await client.call('PUT /v1/workloads/:name', request)
    for (const warning of warnings) onWarning(warning)
    return { name, uid }
  }
  const findOrCreate = async (): Promise<Job> => {
    const found = await getWorkload(client, name)
    const isOurs =
      found &&
      (ended
        ? found.uid === ended.uid && found.generation > ended.generation
        : Date.parse(found.createdAt) >= sentAt) &&
      JSON.stringify(found.spec.command) === JSON.stringify(body.command)
    return isOurs ? { name, uid: found.uid } : create()
  }
  try {
    return await create()
  } catch (error) {
    if (!hasCode(error, 'outcome-unknown')) throw error
    // The first request may arrive between the lookup and the second request, and then the next lookup finds it.
    const retryCreate = (): Promise<Job> =>
      findOrCreate().catch((next: unknown) => (hasCode(next, 'conflict') ? findOrCreate() : Promise.reject(next)))
    return withRetry(retryCreate).catch((cause: unknown) => {
      if (!hasCode(cause, 'outcome-unknown')) throw cause
      const advice = again ? `Before you repeat it, see: berth get ${name}` : `It is safe to repeat with --name ${name}`
      const who = client.usesToken ? 'the peers' : 'the daemon'
      throw new BerthError(cause.code, `${who} did not answer, so ${name} may or may not run. ${advice}`, { cause })
    })
  }
}
