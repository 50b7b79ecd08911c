import type { VolumeMoveEvent } from '../../model/transfers.ts'
import { trueCondition } from '../../model/workload-state.ts'
import { BerthError, hasCode } from '../../util/errors.ts'
import { type Command, type Context, exit } from '../command.ts'
import { orThrow } from '../events.ts'
import { Progress } from '../progress.ts'
import { deadline } from '../retry.ts'
import { followRollout, timeoutFlag } from '../rollout.ts'
import { note, onClosedPipe, print, printJson } from '../terminal.ts'
import { getWorkload } from '../watch-workload.ts'

interface MoveOptions {
  to?: string
  from?: string
  cancel?: boolean
  dryRun?: boolean
  timeout?: number
}

type EventOf<Type> = Extract<VolumeMoveEvent, { type: Type }>

const reportEveryMs = 5000

function describePlan({ from, to, volumes, workloads }: EventOf<'plan'>): string {
  return `${volumes.join(', ')} from ${from} to ${to}${workloads.length > 0 ? `, with ${workloads.join(', ')}` : ''}`
}

/** Resolves with what was moved, if anything. */
async function follow(
  events: AsyncIterable<VolumeMoveEvent>,
  dryRun: boolean,
): Promise<{ plan?: EventOf<'plan'>; moved?: EventOf<'moved'> }> {
  const progress = new Progress()
  let plan: EventOf<'plan'> | undefined
  let reportedAtMs = performance.now()
  for await (const event of orThrow(events)) {
    if (event.type === 'moved') return { plan, moved: event }
    if (event.type === 'plan') {
      plan = event
      if (!dryRun) note(`${event.resumed ? 'going on with the move of' : 'moving'} ${describePlan(event)}`)
    } else if (event.type === 'note') note(event.message)
    else if (event.type === 'stopping') progress.show(`stopping ${event.workloads.join(', ')}`)
    else if (performance.now() - reportedAtMs >= reportEveryMs) {
      reportedAtMs = performance.now()
      progress.show(`copying and checking ${event.volume}: ${(event.bytes / 2 ** 20).toFixed(1)} MiB so far`)
    }
  }
  if (plan && !dryRun) throw new BerthError('no-answer', 'the daemon stopped')
  return { plan }
}

/** Jobs keep their results and what is suspended stays so, which leaves the services to wait for. */
async function awaitServices(context: Context, { workloads }: EventOf<'moved'>, signal: AbortSignal): Promise<number> {
  const statuses = await Promise.all(
    workloads.map(async (workload) => {
      const view = await getWorkload(context.client, workload.name)
      if (view?.spec.kind === 'job' || (view && trueCondition(view, 'Suspended'))) return exit.done
      const { status, line } = await followRollout(context, { ...workload, action: 'created' }, signal)
      if (status !== exit.done) note(`berth: ${line}`)
      else if (!context.json) print(line)
      return status
    }),
  )
  return statuses.includes(exit.failed) ? exit.failed : Math.max(exit.done, ...statuses)
}

async function cancelMove({ client, json }: Context, name: string, from: string | undefined): Promise<number> {
  const request = { params: { name }, query: { from }, timeoutMs: Number.POSITIVE_INFINITY }
  const cancelled = await client.call('DELETE /v1/volumes/:name/move', request)
  if (json) printJson(cancelled)
  else print(`the move of ${cancelled.volumes.join(', ')} from ${cancelled.node} is cancelled`)
  return exit.done
}

export const move: Command<MoveOptions, [name: string]> = {
  usage: 'move <name>',
  summary: 'Move a volume to another host, with the workloads that use it',
  details:
    'It stops the workloads, copies and checks the data, makes the workloads anew on that host, and waits until they ' +
    "are ready. Their other volumes go along, and so do their app's workloads on the same host. A move that was " +
    'interrupted goes on when the command is given again. The old copy stays, unusable, until you delete it.',
  options: [
    { flags: '--to <node>', description: 'the host to move it to' },
    { flags: '--from <node>', description: 'whose volume, if several hosts have or may have one of this name' },
    { flags: '--dry-run', description: 'check the move and show what would go along, and change nothing' },
    { flags: '--cancel', description: 'undo an unfinished move, and start the workloads again where they were' },
    { ...timeoutFlag, description: 'after the move, wait no longer than this for the workloads, and then exit with 3' },
  ],
  examples: ['berth volume move data --to n2', 'berth volume move data --cancel'],
  async run(context, { to, from, cancel, dryRun = false, timeout }, name) {
    if (cancel && (to !== undefined || dryRun))
      throw new BerthError('invalid', '--cancel goes with no --to or --dry-run')
    if (cancel) return cancelMove(context, name, from)
    if (to === undefined) throw new BerthError('invalid', 'say where to move it with --to NODE')
    onClosedPipe(() => undefined)
    const events = context.client.lines('POST /v1/volumes/:name/move', {
      params: { name },
      query: { to, from, dryRun },
    })
    const { plan, moved } = await follow(events, dryRun).catch((error: unknown) => {
      if (!hasCode(error, 'no-answer') || error.message.includes('berth volume move') || dryRun) throw error
      const remedy = `To go on: berth volume move ${name} --to ${to}`
      throw new BerthError('outcome-unknown', `the move may have stopped: ${error.message}. ${remedy}`)
    })
    if (context.json) {
      const { volumes = [], workloads = [] } = plan ?? {}
      printJson({ from: plan?.from ?? to, to: plan?.to ?? to, volumes, workloads, moved: moved !== undefined })
    } else if (plan) print(`${moved ? 'moved' : 'would move'} ${describePlan(plan)}`)
    if (!plan || !moved) return exit.done
    note(`The old copy stays on ${plan.from}. To free its space: berth volume delete ${name} --node ${plan.from}`)
    return awaitServices(context, moved, deadline(timeout))
  },
}
