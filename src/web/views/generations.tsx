import type { JSX } from 'preact'
import { actorName } from '../../audit/describe.ts'
import { describeGeneration } from '../../model/change-text.ts'
import type { GenerationView } from '../../model/generation-view.ts'
import type { WorkloadView } from '../../model/views.ts'
import { printable } from '../../util/text.ts'
import { Panel, Placeholder } from '../components/basics.tsx'
import { type Column, Table } from '../components/lists.tsx'
import { call } from '../data/api.ts'
import { polled, useLive } from '../data/live.ts'
import { clock } from '../format.ts'

/** A new generation is read at once. Otherwise only whether files are kept can change. */
const rereadMs = 300_000

const columns: Column<GenerationView>[] = [
  { title: 'Generation', cell: ({ generation }) => generation },
  { title: 'Time', cell: ({ time }) => time && <time title={time}>{clock(time)}</time> },
  { title: 'Change', cell: ({ change }) => printable(change) },
  { title: 'By', cell: ({ changedBy }) => printable(actorName(changedBy)) },
  {
    title: 'Diff',
    class: 'text',
    cell: (view) =>
      describeGeneration(view).map((line) => (
        <div key={line}>
          <code>{printable(line)}</code>
        </div>
      )),
  },
]

export function Generations({ view: { name, uid, generation } }: { view: WorkloadView }): JSX.Element {
  const source = polled((signal) => call('GET /v1/workloads/:name/generations', { params: { name }, signal }))
  const { value, failure } = useLive(`${uid} ${generation}`, source, rereadMs)
  return (
    <Panel title="History">
      {value ? (
        <Table rows={[...value].reverse()} columns={columns} keyOf={(row) => String(row.generation)} />
      ) : (
        <Placeholder failure={failure} />
      )}
    </Panel>
  )
}
