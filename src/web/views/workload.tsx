import type { ComponentChildren, JSX } from 'preact'
import { asText, commandLine } from '../../audit/describe.ts'
import type { Condition } from '../../model/conditions.ts'
import type { SpecInput } from '../../model/spec.ts'
import type { WorkloadView } from '../../model/views.ts'
import { describeMatrix, describePassed } from '../../model/workload-state.ts'
import { printable } from '../../util/text.ts'
import { Badge, Empty, Facts, Message, Panel, Placeholder, Title } from '../components/basics.tsx'
import { type MeshState, useWorkload } from '../data/mesh.ts'
import { age, clock, span } from '../format.ts'
import { type Tone, workloadStatus } from '../status.ts'
import { Generations } from './generations.tsx'
import { Instances } from './instances.tsx'
import { Output } from './output.tsx'
import { Timeline } from './timeline.tsx'
import { WorkloadActions } from './workload-actions.tsx'
import { kindOf, progressOf } from './workloads.tsx'

const tones: Record<string, Partial<Record<Condition['status'], Tone>>> = {
  Ready: { True: 'good' },
  Progressing: { True: 'busy' },
  Degraded: { True: 'bad' },
  Suspended: { True: 'warn' },
  RuntimeReady: { True: 'good', False: 'bad' },
  Complete: { True: 'good' },
  Failed: { True: 'bad' },
}

function Conditions({ conditions }: { conditions: Condition[] }): JSX.Element {
  return (
    <ul class="conditions" aria-label="Conditions">
      {conditions.map(({ type, status, reason, message, lastTransitionTime }) => (
        <li key={type} class={status === 'Unknown' ? 'warn' : (tones[type]?.[status] ?? 'idle')} title={message}>
          <span>
            {type} <b>{status}</b>
          </span>
          <small>{`${reason === 'AsExpected' ? 'for' : `${reason},`} ${age(lastTransitionTime)}`}</small>
        </li>
      ))}
    </ul>
  )
}

function nameOf(actor: WorkloadView['author']): string | undefined {
  if (!actor) return undefined
  const { node, user, scope } = actor
  return printable(`${user ? `${user} on ` : ''}${node}${scope ? `, scope ${scope}` : ''}`)
}

/** A spec that this release cannot read has none of these. */
function hostNamesOf({ ports = {} }: Partial<SpecInput>): string {
  return Object.values(ports)
    .flatMap((port) => (typeof port === 'object' ? (port.hosts ?? []) : []))
    .join(', ')
}

function factsOf(view: WorkloadView): Record<string, ComponentChildren> {
  const { app, spec, author, changedBy } = view
  const { schedule, stage } = view.status
  const code = (text: string): ComponentChildren => text && <code>{printable(text)}</code>
  const { lastRun, nextRun } = schedule ?? {}
  return {
    Author: nameOf(author),
    'Last changed by': changedBy?.id === author?.id && changedBy?.user === author?.user ? undefined : nameOf(changedBy),
    App: app,
    After: Array.isArray(spec.after) ? spec.after.map(asText).join(', ') : undefined,
    Command: code(commandLine(spec.command)),
    Matrix: spec.matrix ? printable(describeMatrix(spec.matrix as Record<string, string[]>)) : undefined,
    Parallel: asText(spec.parallel),
    Failures: spec.maxFailures === undefined ? undefined : `at most ${asText(spec.maxFailures)}`,
    Image: code(asText(spec.image)),
    'Host names': printable(hostNamesOf(spec)),
    Volumes: printable(Object.keys(spec.volumes ?? {}).join(', ')),
    Schedule:
      spec.schedule === undefined ? undefined : (
        <>
          {code(asText(spec.schedule))} in {asText(spec.timezone ?? 'UTC')}
        </>
      ),
    'Next run': nextRun && (
      <time title={nextRun}>{`${clock(nextRun)}, in ${span(Date.parse(nextRun) - Date.now(), true)}`}</time>
    ),
    'Last run': lastRun && (
      <>
        <time title={lastRun.due}>{clock(lastRun.due)}</time>{' '}
        <Badge tone={lastRun.succeeded ? 'good' : 'bad'} word={lastRun.succeeded ? 'succeeded' : 'failed'} />
      </>
    ),
    Stage: stage && `${stage.number} of ${stage.of}`,
  }
}

export function WorkloadPage({ mesh, name }: { mesh: MeshState; name: string }): JSX.Element {
  const { value, failure } = useWorkload(mesh, name)
  if (!value) return <Placeholder failure={failure} />
  const { view, instances } = value
  if (!view) return <Empty>{`There is no workload called ${name}. It may have been deleted.`}</Empty>
  const { words, bar } = progressOf(view)
  const { tone, message } = workloadStatus(view)
  const owner = `owner ${view.owner}${view.standIn ? `, with ${view.standIn} standing in` : ''}`
  const facts = [kindOf(view), `generation ${view.generation}`, owner, `onLost: ${view.spec.onLost}`]
  return (
    <>
      <Title name={name} status={workloadStatus(view)}>
        {!view.deleting && mesh.may.change && <WorkloadActions view={view} />}
      </Title>
      <Panel title="Status" tools={facts.join(' · ')}>
        <div class="rollout">
          {bar}
          <b>{words}</b>
          {message && tone !== 'good' && (
            <p>
              <Message text={message} />
            </p>
          )}
          {view.status.notes?.map((note) => (
            <p key={note}>
              <Message text={note} />
            </p>
          ))}
          {describePassed(view.status.coverage).map((nodes) => (
            <p key={nodes}>{printable(nodes)}</p>
          ))}
          {view.rolledBack && <p>{`Rolled back: ${view.rolledBack}`}</p>}
        </div>
        <Facts facts={factsOf(view)} />
        <Conditions conditions={view.status.conditions} />
      </Panel>
      {mesh.may.readAllLogs && <Timeline key={view.uid} view={view} instances={instances} nodes={mesh.nodes} />}
      <Instances instances={instances} naming="node" />
      <Output key={`output ${view.uid}`} name={name} instances={instances} />
      {mesh.may.change && view.generation > 1 && <Generations view={view} />}
    </>
  )
}
