import type { BerthClient, RequestOf } from '../api/client.ts'
import type { Applied } from '../model/views.ts'
import { BerthError, hasCode } from '../util/errors.ts'
import { listSome } from '../util/list-some.ts'
import type { Command, Context, Flag } from './command.ts'
import { parseWhole } from './input.ts'
import { reportApplied, type WaitOptions, waitFlags } from './rollout.ts'

type Change = RequestOf<'POST /v1/workloads/:name/changes'>['body']

export interface ChangeOptions extends WaitOptions {
  ifGeneration?: number
}

export const ifGenerationFlag: Flag = {
  flags: '--if-generation <generation>',
  description: 'refuse unless the workload is at this generation',
  parse: parseWhole,
}

export const emptyVolumesFlag: Flag = {
  flags: '--empty-volumes',
  description: 'start with empty volumes, although their data is or may be on another host',
}

export function slotsFlag(verb: string): Flag {
  const description = `${verb} only this slot of a job, as "berth ps" names it; may be repeated`
  return { flags: '--slot <slot>', description, repeats: true }
}

/** What follows the verb in the result of a change to some slots. */
export function inSlots(slots: string[] | undefined): string {
  return slots ? ` in ${slots.length === 1 ? 'slot' : 'slots'} ${listSome(slots, 3)}` : ''
}

/** These are not idempotent. */
const cumulative: Change['do'][] = ['restart', 'promote', 'rollback']

export async function sendChange(
  client: BerthClient,
  name: string,
  body: Change,
  { ifGeneration }: ChangeOptions,
): Promise<Applied> {
  const params = { name }
  const before =
    cumulative.includes(body.do) && ifGeneration === undefined
      ? await client.call('GET /v1/workloads/:name', { params })
      : undefined
  return client
    .call('POST /v1/workloads/:name/changes', { params, query: { ifGeneration }, body })
    .catch((error: unknown) => {
      if (!before || !hasCode(error, 'outcome-unknown')) throw error
      const advice = `safe to repeat with --if-generation ${before.generation}`
      throw new BerthError(error.code, error.message.replace('safe to repeat', advice), { cause: error })
    })
}

export async function change(
  context: Context,
  name: string,
  body: Change,
  done: string,
  options: ChangeOptions,
): Promise<number> {
  return reportApplied(context, await sendChange(context.client, name, body, options), options, done)
}

/** A command that takes a workload's name and nothing else. `done` is the verb as its result line has it. */
export function changeCommand(
  verb: Exclude<Change['do'], 'scale' | 'restart' | 'cancel' | 'suspend'>,
  done: string,
  help: Pick<Command, 'summary' | 'details' | 'examples'>,
): Command<ChangeOptions, [name: string]> {
  return {
    ...help,
    usage: `${verb} <name>`,
    options: [ifGenerationFlag, ...waitFlags],
    run: (context, options, name) => change(context, name, { do: verb }, done, options),
  }
}
