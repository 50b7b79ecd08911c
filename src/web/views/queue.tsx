import type { JSX } from 'preact'
import type { QueuedJob } from '../../model/queue.ts'
import { queueColumns } from '../../model/queue-text.ts'
import { listSome } from '../../util/list-some.ts'
import { printable } from '../../util/text.ts'
import { Message, Panel, Placeholder } from '../components/basics.tsx'
import { type Column, Table, useListing } from '../components/lists.tsx'
import { call } from '../data/api.ts'
import { polled, useLive } from '../data/live.ts'
import { hrefOf } from '../data/location.ts'
import { age, count } from '../format.ts'

const everyMs = 2000

const queue = polled((signal) => call('GET /v1/queue', { signal }))

const columns: Column<QueuedJob>[] = [
  { title: 'Place', cell: ({ place }) => place ?? '–' },
  { title: 'Job', cell: ({ name }) => <a href={hrefOf({ view: 'workload', key: name })}>{printable(name)}</a> },
  { title: 'Slots', cell: ({ slots }) => slots },
  { title: 'Priority', cell: ({ priority }) => priority },
  { title: 'Applied by', cell: (job) => printable(queueColumns.by(job)) },
  { title: 'Recent use', cell: queueColumns.use },
  { title: 'Age', cell: ({ queuedAt }) => age(queuedAt) },
  { title: 'Waits for', cell: (job) => <Message text={queueColumns.waitsFor(job)} />, class: 'text' },
]

/** Absent while no job waits. */
export function Queue(): JSX.Element | null {
  const { value, failure } = useLive('queue', queue, everyMs)
  const { jobs = [], more = 0, unheard = [] } = value ?? {}
  const { shown, filter, pager } = useListing(jobs, 'jobs', 10, (job) => `${job.name} ${queueColumns.by(job)}`)
  if (jobs.length === 0) return null
  const remarks = [
    more > 0 && `${count(more, 'more job waits', 'more jobs wait')}.`,
    unheard.length > 0 && `The jobs of ${listSome(unheard, 3)} are missing.`,
  ].filter(Boolean)
  return (
    <Panel title="Queue" tools={filter}>
      {failure ? <Placeholder failure={failure} /> : <Table rows={shown} columns={columns} keyOf={({ uid }) => uid} />}
      {!failure && pager}
      {!failure && remarks.length > 0 && <p class="empty">{remarks.join(' ')}</p>}
    </Panel>
  )
}
