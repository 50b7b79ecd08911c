import type { Authored } from '../../model/membership-views.ts'
import { BerthError } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import { type Context, exit, type Flag } from '../command.ts'
import { type Columns, printTable } from '../table.ts'
import { note, print, warn } from '../terminal.ts'

// What a member or a token has written, for the commands that put one out.

/** With `error` if it was to be suspended and could not be. */
type Reviewed = Authored['workloads'][number] & { error?: string }
export type Review = Omit<Authored, 'workloads'> & { workloads: Reviewed[] }

export const suspendFlag: Flag = { flags: '--suspend', description: 'also suspend the workloads that it wrote' }

/** `author` is a key, or a present or former member. If one workload cannot be suspended, the others still are. */
export async function reviewAuthored({ client }: Context, author: string, { suspend = false }): Promise<Review> {
  const review: Review = await client.call('GET /v1/authors/:name', { params: { name: author } })
  for (const workload of suspend ? review.workloads.filter(({ suspended }) => !suspended) : []) {
    const request = {
      params: { name: workload.name },
      query: { ifUid: workload.uid },
      body: { do: 'suspend' },
    } as const
    try {
      await client.call('POST /v1/workloads/:name/changes', request)
      workload.suspended = true
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      workload.error = error.message
    }
  }
  return review
}

const columns: Columns<Reviewed> = {
  WORKLOAD: ({ name }) => name,
  KIND: ({ kind }) => kind,
  SCHEDULE: ({ schedule }) => schedule,
  STATE: ({ suspended }) => (suspended ? 'suspended' : { text: 'active', colour: 'yellow' }),
}

/** `offer` is the command that would suspend them. */
export function printAuthored({ name, workloads, secrets }: Review, offer: string): void {
  if (workloads.length === 0) note(`${name} wrote no workload that could still run.`)
  else printTable(workloads, columns)
  if (secrets.length > 0) print(`Secrets that ${name} set: ${secrets.join(', ')}`)
  for (const { name, error } of workloads) if (error) warn(`${name} was not suspended: ${error}`)
  const active = workloads.filter(({ suspended }) => !suspended).length
  if (active > 0) note(`${active} of these ${active === 1 ? 'stays' : 'stay'} active. To suspend all: ${offer}`)
  const jobs = workloads.filter(({ kind, suspended }) => kind === 'job' && suspended).map((job) => job.name)
  if (jobs.length > 0) note(`A run of ${listSome(jobs)} that has begun is left to finish. To end it: berth cancel NAME`)
}

export function exitStatusOfReview({ workloads }: Review): number {
  return workloads.some(({ error }) => error !== undefined) ? exit.failed : exit.done
}
