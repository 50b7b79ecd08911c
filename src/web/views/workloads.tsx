import type { JSX } from 'preact'
import type { WorkloadView } from '../../model/views.ts'
import { describeSlots, runsOnce, slotFraction, slotTotal } from '../../model/workload-state.ts'
import { Badge, Bar, Empty, Panel, Placeholder } from '../components/basics.tsx'
import { useListing } from '../components/lists.tsx'
import { hrefOf } from '../data/location.ts'
import type { MeshState } from '../data/mesh.ts'
import { compareText } from '../format.ts'
import { urgency, workloadStatus } from '../status.ts'

/** How far a roll-out or a job has come: as a fraction, in words, and as the parts of a bar. */
export function progressOf(view: WorkloadView): { fraction: string; words: string; bar: JSX.Element } {
  const { wanted, healthy, updated, succeeded, failed } = view.status.slots
  if (view.status.observedGeneration === 0) {
    return { fraction: '?', words: 'not reported yet', bar: <Bar whole={0} parts={{}} /> }
  }
  const [fraction, words] = [slotFraction(view), describeSlots(view)]
  if (view.spec.kind === 'job') {
    const bar = <Bar whole={slotTotal(view.status.slots)} parts={{ good: succeeded, bad: failed, busy: healthy }} />
    return { fraction: runsOnce(view) ? fraction : `${succeeded} done`, words, bar }
  }
  return { fraction, words, bar: <Bar whole={wanted} parts={{ good: updated, 'good older': healthy - updated }} /> }
}

export function kindOf({ spec }: WorkloadView): string {
  return spec.schedule === undefined ? String(spec.kind) : 'scheduled job'
}

export function Workloads({
  mesh: { workloads, loadOlder },
  chosen,
}: {
  mesh: MeshState
  chosen?: string
}): JSX.Element {
  const rows = (workloads.value ?? [])
    .map((view) => ({ view, ...workloadStatus(view) }))
    .sort((a, b) => urgency[a.tone] - urgency[b.tone] || compareText(a.view.name, b.view.name))
  const listing = useListing(
    rows,
    'workloads',
    12,
    ({ view, word }) => `${view.name} ${view.app ?? ''} ${kindOf(view)} ${word}`,
  )
  return (
    <Panel title="Workloads" tools={listing.filter}>
      {!workloads.value && <Placeholder failure={workloads.failure} />}
      {workloads.value?.length === 0 && (
        <Empty>
          Nothing runs yet. Try <code class="command">berth run -- uname -a</code>
        </Empty>
      )}
      <ul class="workloads">
        {listing.shown.map(({ view, tone, word }) => {
          const { fraction, bar } = progressOf(view)
          return (
            <li key={view.uid}>
              <a href={hrefOf({ view: 'workload', key: view.name })} aria-current={view.name === chosen && 'page'}>
                <span class="name">
                  <b>{view.name}</b> <small>{view.app ? `${kindOf(view)} of ${view.app}` : kindOf(view)}</small>
                </span>
                <Badge tone={tone} word={word} />
                {bar}
                <small>{fraction}</small>
              </a>
            </li>
          )
        })}
      </ul>
      {listing.pager}
      {loadOlder && (
        <footer>
          <span>Older finished jobs are not shown, searched or counted.</span>
          <button type="button" onClick={loadOlder}>
            Load more
          </button>
        </footer>
      )}
    </Panel>
  )
}
