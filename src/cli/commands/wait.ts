import type { BerthClient } from '../../api/client.ts'
import type { ConditionType } from '../../model/conditions.ts'
import type { WorkloadView } from '../../model/views.ts'
import {
  conditionIn,
  describeProgress,
  endOf,
  isCurrent,
  runsOnce,
  trueCondition,
  withFinished,
} from '../../model/workload-state.ts'
import { formatDuration, parseDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { oneOf, quote } from '../../util/text.ts'
import type { Command } from '../command.ts'
import { deadline } from '../retry.ts'
import { print, printJson } from '../terminal.ts'
import { getWorkload, watchWorkload } from '../watch-workload.ts'

/** Listed here since the model's own list comes with its schemas. The type keeps the two alike. */
const onlyForJobs: Record<ConditionType, boolean> = {
  Ready: false,
  Progressing: false,
  Degraded: false,
  Suspended: false,
  RuntimeReady: false,
  Complete: true,
  Failed: true,
  Finished: true,
}

interface Wanted {
  type: ConditionType
  status: string
}

function parseGoal(text: string): Wanted | 'delete' {
  if (text.toLowerCase() === 'delete') return 'delete'
  const [, type, status = 'True'] = /^condition=([^=]+)(?:=([^=]+))?$/i.exec(text) ?? []
  if (type === undefined) throw new Error(`${quote(text)} is not condition=TYPE, condition=TYPE=STATUS or delete`)
  const pick = <T extends string>(word: string, noun: string, choices: T[]): T => {
    const found = choices.find((choice) => choice.toLowerCase() === word.toLowerCase())
    if (!found) throw new Error(`${quote(word)} is not a ${noun}. Use ${oneOf(choices)}`)
    return found
  }
  return {
    type: pick(type, 'condition', Object.keys(onlyForJobs) as ConditionType[]),
    status: pick(status, 'status', ['True', 'False', 'Unknown']),
  }
}

/** Throws if the condition can no longer become true. */
function isMet(view: WorkloadView, { type, status }: Wanted): boolean {
  const never = (why: string): BerthError =>
    new BerthError('conflict', `${view.name} will not be ${type}=${status}: ${why}`)
  if (view.deleting) throw never('it is being deleted')
  // `Unknown` means that no peer observes any generation, so it cannot be about an old one.
  const found = conditionIn({ ...view, status: withFinished(view.status) }, type)
  if (found?.status === status && (isCurrent(view) || status === 'Unknown')) return true
  if (onlyForJobs[type] && !runsOnce(view) && (status === 'True' || !found)) {
    throw never('only a job with no schedule ends. Wait for condition=Ready instead')
  }
  const end = endOf(view)
  if (end?.reason === 'NotRun') throw never(end.message)
  if (end) throw never(`it ${end.type === 'Failed' ? 'has failed' : 'is complete'}: ${end.message}`)
  if (type === 'Complete' && status === 'True' && isCurrent(view) && view.status.slots.failed > 0) {
    throw never(`a slot has failed: ${trueCondition(view, 'Degraded')?.message ?? describeProgress(view)}`)
  }
  // A job that is cancelled as a whole wants no slot, and says so itself once it has stopped.
  const { wanted, cancelled } = view.status.slots
  if (type === 'Complete' && status === 'True' && isCurrent(view) && wanted > 0 && cancelled)
    throw never('a slot was cancelled. Wait for condition=Finished instead')
  return false
}

async function waitFor(client: BerthClient, name: string, wanted: Wanted, timeoutMs: number): Promise<WorkloadView> {
  const signal = deadline(timeoutMs)
  // It checks at least once, however short the time-out.
  let view = await client.call('GET /v1/workloads/:name', { params: { name } })
  if (isMet(view, wanted)) return view
  for await (view of watchWorkload(client, view, signal)) if (isMet(view, wanted)) return view
  if (!signal.aborted) throw new BerthError('not-found', `${name} was deleted`)
  const late = `${name} is not ${wanted.type}=${wanted.status} after ${formatDuration(timeoutMs)}`
  throw new BerthError('outcome-unknown', `${late}. ${describeProgress(view)}`)
}

async function waitForDeletion(client: BerthClient, name: string, timeoutMs: number): Promise<void> {
  const signal = deadline(timeoutMs)
  let view = await getWorkload(client, name)
  if (!view) return
  for await (const later of watchWorkload(client, view, signal)) view = later
  if (!signal.aborted) return
  const why = view.deleting ? describeProgress(view) : 'Nobody has deleted it'
  throw new BerthError('outcome-unknown', `${name} is still there after ${formatDuration(timeoutMs)}. ${why}`)
}

export const command: Command<{ for: Wanted | 'delete'; timeout: number }, [name: string]> = {
  usage: 'wait <name>',
  summary: 'Wait until a workload has a condition, or is gone',
  details:
    'A job is Complete once every slot has succeeded, and Finished once every slot has ended in any way. ' +
    'Only the status of the current generation counts. The exit status is 1 as soon as the workload is deleted or ' +
    'a job can no longer get there, and 3 when the time runs out.',
  options: [
    { flags: '--for <goal>', description: 'condition=TYPE[=STATUS], or delete', required: true, parse: parseGoal },
    { flags: '--timeout <duration>', description: 'how long to wait', default: '30s', parse: parseDuration },
  ],
  examples: [
    'berth wait web --for condition=Ready',
    'berth wait train --for condition=Complete --timeout 2h',
    'berth wait sweep --for condition=Finished --timeout 12h',
  ],
  async run({ client, json }, { for: goal, timeout }, name) {
    if (goal === 'delete') {
      await waitForDeletion(client, name, timeout)
      return json ? printJson({ name, deleted: true }) : print(`${name} is deleted`)
    }
    const view = await waitFor(client, name, goal, timeout)
    return json ? printJson(view) : print(`${name} is ${goal.type}=${goal.status}`)
  },
}
