import type { JSX } from 'preact'
import { useMemo, useRef } from 'preact/hooks'
import { nodeNameOf } from '../../audit/bundle.ts'
import type { InstanceView, NodeView, WorkloadView } from '../../model/views.ts'
import { printable } from '../../util/text.ts'
import { Empty, Panel, Placeholder } from '../components/basics.tsx'
import { useListing } from '../components/lists.tsx'
import { type DecisionHistory, History, hasClosed, isLoss, type Lane, type Step, startOf } from '../data/history.ts'
import { type Live, useLive } from '../data/live.ts'
import { listLogs, readLog } from '../data/logs.ts'
import { clock, compareText, span } from '../format.ts'
import { decisionStatus } from '../status.ts'

interface Props {
  view: WorkloadView
  instances: InstanceView[]
  nodes: NodeView[]
}

/** Listing the logs asks every node, so it is done when the workload has changed, and otherwise only this often. */
const rereadMs = 15_000
const lookMs = 500

function useLanes({ view, instances, nodes }: Props): Live<Lane[]> {
  const stamp = useMemo(() => instances.map(({ id, state }) => id + state).join(), [instances])
  const now = useRef({ stamp, nodes })
  now.current = { stamp: `${view.status.resourceVersion} ${stamp}`, nodes }
  const [history, sizes, last] = useMemo(
    () => [new History(view), new Map<string, number>(), { stamp: '', atMs: 0 }] as const,
    [view.uid],
  )
  const read = async (signal: AbortSignal, show: (lanes: Lane[]) => void): Promise<void> => {
    const { stamp, nodes } = now.current
    if (stamp === last.stamp && performance.now() - last.atMs < rereadMs) return
    // Any peer may have owned it, and so may a node that has since been forgotten.
    const neverOwners = new Set(nodes.flatMap(({ id, role }) => (role === 'peer' ? [] : [id])))
    for (const log of await listLogs(signal)) {
      const from = Math.max(sizes.get(log.node) ?? 0, log.first ?? 0)
      const range = { from, size: log.size, workload: view.name }
      if (neverOwners.has(log.node) || range.from >= range.size) continue
      for await (const entries of readLog(log, range, signal)) {
        for (const entry of entries) history.take(entry, nodeNameOf(log.folder, log.node))
      }
      sizes.set(log.node, log.size)
    }
    signal.throwIfAborted()
    Object.assign(last, { stamp, atMs: performance.now() })
    show(history.list())
  }
  return useLive(view.uid, read, lookMs)
}

const patterns: Partial<Record<Step['state'], string>> = { unsettled: 'hatched', adopted: 'solid' }

function wordOf(steps: Step[], at: number): string {
  const { state, by } = steps[at] as Step
  if (isLoss(steps, at)) return 'no answer'
  return state === 'unsettled' && steps[at - 1]?.by !== by ? `found by ${by}` : state
}

/** What the bars alone do not say. */
function captionOf(decision: DecisionHistory, silent: boolean): string {
  const { steps, node } = decision
  if (silent && !hasClosed(decision)) return `${node} does not answer, so the copy may be running there.`
  const at = steps.findIndex((_, index) => isLoss(steps, index))
  const [sent, next] = [steps[at - 1], steps[at + 1]]
  if (sent && next?.state === 'adopted') {
    const after = span(next.atMs - sent.atMs)
    return `The answer from ${node} was lost. ${next.by} found the copy there ${after} after sending, and kept it.`
  }
  const ending = steps.filter(({ state }) => !['sent', 'unsettled', 'placed', 'adopted'].includes(state))
  return ending.find(({ detail }) => detail !== '')?.detail ?? ''
}

function Track({ decision, silent }: { decision: DecisionHistory; silent: boolean }): JSX.Element {
  const { id, node, steps } = decision
  const caption = captionOf(decision, silent)
  return (
    <div class={`decision ${hasClosed(decision) ? 'closed' : ''}`}>
      <span class="when" title={`Decision ${id}`}>
        <time>{clock(startOf(decision))}</time> <b>{node}</b>
      </span>
      <ol>
        {steps.map((step, at) => {
          const next = steps[at + 1]
          const final = !next && hasClosed(decision)
          const ms = (next?.atMs ?? Date.now()) - step.atMs
          // On a plain scale, a few unsettled seconds would vanish beside days of running.
          const flexGrow = final ? 0 : Math.log2(1 + Math.max(0, ms) / 200) ** 2 + (next ? 0 : 1)
          const title = printable(
            [`${clock(step.atMs)}, in the log of ${step.by}`, step.detail].filter(Boolean).join(': '),
          )
          const doubted = silent && !next && !final
          const look = doubted ? 'warn hatched' : `${decisionStatus(step).tone} ${patterns[step.state] ?? ''}`
          return (
            <li key={at} class={look} style={{ flexGrow }} title={title}>
              {wordOf(steps, at)} {!final && <small>{span(ms, !next)}</small>}
            </li>
          )
        })}
      </ol>
      {caption && <p>{printable(caption)}</p>}
    </div>
  )
}

/** Highest for a slot that is unsettled, and next for one that has lost an answer. */
function interestOf({ decisions }: Lane): number {
  if (decisions.some(({ steps }) => steps.at(-1)?.state === 'unsettled')) return 2
  return Number(decisions.some(({ steps }) => steps.some((_, at) => isLoss(steps, at))))
}

const pageSize = 10

export function Timeline(props: Props): JSX.Element {
  const { value, failure } = useLanes(props)
  const lanes = useMemo(() => {
    const direction = props.view.spec.schedule === undefined ? 1 : -1
    const bySlot = value?.toSorted((a, b) => direction * compareText(a.slot, b.slot)) ?? []
    return bySlot.length > pageSize ? bySlot.sort((a, b) => interestOf(b) - interestOf(a)) : bySlot
  }, [value])
  const { shown, filter, pager } = useListing(lanes, 'slots', pageSize, ({ slot, decisions }) =>
    [
      `slot ${slot}`,
      ...decisions.flatMap(({ node, steps }) => [node, ...steps.map((_, at) => wordOf(steps, at))]),
    ].join(' '),
  )
  const silent = new Set(props.instances.flatMap(({ id, state }) => (state === 'unknown' ? [id] : [])))
  return (
    <Panel title="Timeline" tools={filter}>
      {(!value || failure) && <Placeholder failure={failure} />}
      {value?.length === 0 && <Empty>No log that this node can read holds a decision for it.</Empty>}
      <ul class="timeline">
        {shown.map(({ slot, decisions, cut }) => (
          <li key={slot}>
            <h3 class={props.view.spec.matrix ? 'whole' : undefined}>{`Slot ${slot}`}</h3>
            <div>
              {cut && <small>{`For earlier decisions: berth audit why ${props.view.name}`}</small>}
              {decisions.map((decision) => (
                <Track key={decision.id} decision={decision} silent={silent.has(decision.id)} />
              ))}
            </div>
          </li>
        ))}
      </ul>
      {pager}
    </Panel>
  )
}
