import { BerthError } from '../../util/errors.ts'
import { type AppOptions, appFlag, changeEach, nameOrApp, workloadsOf } from '../app.ts'
import { type ChangeOptions, change, ifGenerationFlag, inSlots, slotsFlag } from '../change.ts'
import type { Command, Context } from '../command.ts'
import { reportApplied, waitFlags } from '../rollout.ts'
import { note } from '../terminal.ts'

/** In the order of `after`, so that each waits for the restart of those that it names. */
async function restartApp(context: Context, app: string, options: ChangeOptions): Promise<number> {
  const { client } = context
  if (options.ifGeneration !== undefined)
    throw new BerthError('invalid', '--if-generation is for one workload. Leave it out, or --app')
  const views = await workloadsOf(client, app)
  const services = views.filter(({ spec, deleting }) => spec.kind !== 'job' && !deleting)
  if (services.length === 0)
    throw new BerthError('conflict', `the app ${app} has no service to restart. To run a job again: berth restart NAME`)
  const all = await changeEach(services, 'restarted', ({ name, uid, generation }) =>
    client.call('POST /v1/workloads/:name/changes', {
      params: { name },
      query: { ifUid: uid, ifGeneration: generation },
      body: { do: 'restart' },
    }),
  )
  for (const { name, spec } of views)
    if (spec.kind === 'job') note(`${name} is a job, and is left as it is. To run it: berth restart ${name}`)
  return reportApplied(context, all, options, 'restarted')
}

export const command: Command<ChangeOptions & AppOptions & { failed?: boolean; slot?: string[] }, [name?: string]> = {
  usage: 'restart [name]',
  summary: 'Replace every instance of a workload, or run a job or schedule now',
  details:
    'A service is replaced as in an update. A job gets all of its tries anew; with --failed or --slot the other ' +
    'slots keep their results. A schedule runs once now, or with ' +
    'overlap: skip once its present run has ended. A suspended workload stays suspended.',
  options: [
    appFlag('every workload of this app but its jobs, in the order of "after"'),
    { flags: '--failed', description: "only a job's slots that failed, and those that its early end stopped" },
    slotsFlag('restart'),
    ifGenerationFlag,
    ...waitFlags,
  ],
  examples: [
    'berth restart web --wait',
    'berth restart --app shop --wait',
    'berth restart sweep --failed',
    'berth restart sweep --slot lr=0.1,seed=2',
  ],
  async run(context, options, name) {
    const target = nameOrApp(name, options)
    const { failed, slot: slots } = options
    if (target.app !== undefined && (failed || slots))
      throw new BerthError('invalid', '--failed and --slot are for one job. Name it in place of --app')
    const some = inSlots(slots) || (failed ? ' in its failed slots' : '')
    return target.app === undefined
      ? change(context, target.name, { do: 'restart', failed, slots }, `restarted${some}`, options)
      : restartApp(context, target.app, options)
  },
}
