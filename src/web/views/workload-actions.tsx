import type { JSX } from 'preact'
import { useState } from 'preact/hooks'
import type { RequestOf } from '../../api/client.ts'
import { limits } from '../../model/limits.ts'
import type { Applied, WorkloadView } from '../../model/views.ts'
import { runsOnce, slotTotal, trueCondition } from '../../model/workload-state.ts'
import { Action } from '../components/confirm.tsx'
import { call } from '../data/api.ts'
import { clock, count, sentence } from '../format.ts'

type Change = RequestOf<'POST /v1/workloads/:name/changes'>['body']
type Props = { view: WorkloadView }

function stored({ storedOn, peers }: Pick<Applied, 'storedOn' | 'peers'>): string {
  return `Stored on ${storedOn} of ${count(peers, 'peer')}.`
}

/** It is refused if the workload was changed, or deleted and made again, while the question was open. */
async function change({ name, uid, generation }: WorkloadView, body: Change, done: string): Promise<string> {
  const query = { ifUid: uid, ifGeneration: generation }
  const applied = await call('POST /v1/workloads/:name/changes', { params: { name }, query, body })
  const { action, warnings, nextRuns: [nextRun] = [] } = applied
  // A warning may say that nothing starts, so the news must not say otherwise.
  const what = body.do === 'restart' && warnings.length > 0 ? `is at generation ${applied.generation}` : done
  return [
    `${name} ${action === 'unchanged' ? 'is unchanged' : what}.`,
    ...warnings.map((warning) => sentence(warning).replace(/[^?]$/, '$&.')),
    ...(nextRun ? [`Next due: ${clock(nextRun)}.`] : []),
    stored(applied),
  ].join(' ')
}

function Replicas({ now }: { now: number }): JSX.Element {
  const [typed, setTyped] = useState(String(now))
  return (
    <label>
      Replicas
      <input
        name="replicas"
        type="number"
        required
        min={0}
        max={limits.replicas}
        defaultValue={String(now)}
        onFocus={(event) => event.currentTarget.select()}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
      <b aria-live="polite">{`${now} → ${typed === '' ? '?' : Number(typed)}`}</b>
    </label>
  )
}

function Scale({ view }: Props): JSX.Element {
  const act = (form: FormData): Promise<string> => {
    const replicas = Number(form.get('replicas'))
    return change(view, { do: 'scale', replicas }, `is scaled to ${replicas}`)
  }
  return <Action verb="Scale" subject={view.name} act={act} body={<Replicas now={Number(view.spec.replicas ?? 1)} />} />
}

function Promote({ view }: Props): JSX.Element {
  const { number, of, updated } = view.status.stage ?? { updated: view.status.slots.updated }
  const act = (form: FormData): Promise<string> =>
    change(view, { do: 'promote', force: form.has('force') || undefined }, 'is promoted')
  const body = (
    <>
      <p>
        {`In ${number ? `stage ${number} of ${of}` : 'this stage'}, the new spec is healthy in ${count(updated, 'slot')}. `}
        {number === of && number ? 'The roll-out goes on to all other nodes.' : 'The roll-out goes on.'}
      </p>
      {updated === 0 && (
        <label>
          <input name="force" type="checkbox" />
          Go on although the stage has not tried it
        </label>
      )}
    </>
  )
  return <Action verb="Promote" subject={view.name} act={act} body={body} />
}

function waitsForClock(view: WorkloadView): boolean {
  return trueCondition(view, 'Degraded')?.reason === 'ClockSetBack'
}

const newHistory = 'Its due times count anew from now, so one that ran early runs again when it really comes.'

function restartEffect(view: WorkloadView): string {
  const { kind, schedule, overlap } = view.spec
  if (schedule !== undefined) {
    // A cancelled schedule has this condition too, and a restart does run that.
    const unless = trueCondition(view, 'Suspended') ? ' If it was suspended, it stays so, and nothing starts.' : ''
    const when = overlap === 'allow' ? 'beside any run that is going' : 'or when the run that is going has ended'
    return `It runs once now, ${when}.${unless}${waitsForClock(view) ? ` ${newHistory}` : ''}`
  }
  if (trueCondition(view, 'Suspended')) return 'It stays suspended, and nothing starts until it is resumed.'
  return kind === 'job' ? 'The job runs again, with new tries.' : 'Every instance is replaced, as in a roll-out.'
}

export function WorkloadActions({ view }: Props): JSX.Element {
  const { name, uid, spec, status } = view
  const scheduled = spec.schedule !== undefined
  const remove = async (): Promise<string> => {
    const deleted = await call('DELETE /v1/workloads/:name', { params: { name }, query: { ifUid: uid } })
    return `${name} is being deleted. ${stored(deleted)}`
  }
  const resumption = scheduled ? 'It runs at its due times again.' : 'Its instances start again.'
  return (
    <>
      {spec.kind !== 'system' && !scheduled && !spec.matrix && <Scale view={view} />}
      {(status.stage || status.conditions.some(({ reason }) => reason === 'Paused')) && <Promote view={view} />}
      {(trueCondition(view, 'Suspended') || waitsForClock(view)) && (
        <Action
          verb="Resume"
          subject={name}
          act={() => change(view, { do: 'resume' }, 'is resumed')}
          body={<p>{waitsForClock(view) ? newHistory : resumption}</p>}
        />
      )}
      <Action
        verb="Restart"
        subject={name}
        act={() => change(view, { do: 'restart' }, scheduled ? 'is to run once now' : 'is being restarted')}
        body={<p>{restartEffect(view)}</p>}
      />
      {runsOnce(view) && status.slots.failed > 0 && slotTotal(status.slots) > 1 && (
        <Action
          verb="Restart failed"
          subject={name}
          act={() => change(view, { do: 'restart', failed: true }, 'is being restarted in its failed slots')}
          body={
            <p>The slots that failed run again, with those that an early end stopped. The others keep their results.</p>
          }
        />
      )}
      <Action
        verb="Delete"
        subject={name}
        dangerous
        act={remove}
        body={<p>Every instance is stopped, and its output goes with it. Volumes stay. This cannot be undone.</p>}
      />
    </>
  )
}
