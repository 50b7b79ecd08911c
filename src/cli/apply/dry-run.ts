import { describeChange } from '../../model/change-text.ts'
import type { Spec } from '../../model/spec.ts'
import { diffFields, type FieldChange } from '../../model/spec-diff.ts'
import type { Applied, Explanation } from '../../model/views.ts'
import { notListed } from '../../scheduler/chooser.ts'
import { notKnownYet } from '../../scheduler/hold.ts'
import { BerthError } from '../../util/errors.ts'
import type { Context } from '../command.ts'
import type { PendingSecret } from '../compose/secrets.ts'
import { printNextRuns } from '../rollout.ts'
import { note, print, printJson, warn } from '../terminal.ts'
import { printExplanation } from '../views/explanation.ts'
import type { Pruned } from './prune.ts'

/** Stands for an image that a dry run does not build. */
export const unbuilt = `sha256:${'0'.repeat(64)}`

type Planned = Applied & { changes: FieldChange[] }

export async function reportDryRun(
  context: Context,
  all: Applied[],
  { specs, secrets }: { specs: Spec[]; secrets: PendingSecret[] },
  pruned: Pruned[],
): Promise<void> {
  const pendingSecretIn = (text: string): string | undefined =>
    secrets.find(({ name }) => text.includes(`secret "${name}"`))?.name
  const planned = (await withChanges(context, all, specs)).map((one) => ({
    ...one,
    warnings: one.warnings.filter((warning) => !pendingSecretIn(warning)),
    plan: one.plan && withinApply(one.plan, one.action, all, pendingSecretIn),
  }))
  if (context.json) printJson([...planned, ...pruned])
  else printDryRun(planned, pruned)
  for (const { name } of secrets) note(`secret ${name} would be set (dry run)`)
  for (const { warnings } of planned) for (const warning of warnings) warn(warning)
}

/** Each workload is planned alone, against the mesh as it is. This takes out the remedies that the apply itself is. */
function withinApply(
  plan: Explanation,
  action: Applied['action'],
  all: Applied[],
  pendingSecretIn: (text: string) => string | undefined,
): Explanation {
  const reword = (text: string): string => {
    const secret = pendingSecretIn(text)
    if (secret)
      return `${text.slice(0, text.indexOf(`secret "${secret}"`))}secret "${secret}" would be set by this apply`
    const awaited = /waits for ([^\s,]+)/.exec(text)?.[1]
    const other = all.find(({ name }) => name === awaited)
    if (!other || other.action === 'unchanged') return text
    return text.replace(notKnownYet(other.generation), `would be ${other.action} by this apply`)
  }
  return {
    ...plan,
    slots: plan.slots.map((slot) => ({ ...slot, message: reword(slot.message) })),
    notes: plan.notes?.map(reword),
    // "nodes" is fixed only once the workload exists.
    nodes: plan.nodes.map((node) =>
      action === 'created' && node.message === notListed ? { ...node, help: undefined } : node,
    ),
  }
}

async function withChanges({ client }: Context, all: Applied[], specs: Spec[]): Promise<Planned[]> {
  const byName = new Map(specs.map((spec) => [spec.name, spec]))
  const planned: Planned[] = []
  for (const applied of all) {
    const { name, action, generation, recreates } = applied
    const exists = action === 'updated' || recreates?.field !== undefined
    const stored = exists ? await client.call('GET /v1/workloads/:name', { params: { name } }) : undefined
    if (stored && !recreates && stored.generation !== generation - 1)
      throw new BerthError('conflict', `${name} has just been changed. Try again`)
    planned.push({
      ...applied,
      changes: action === 'unchanged' ? [] : diffFields(stored?.spec ?? { name }, byName.get(name)),
    })
  }
  return planned
}

function printDryRun(all: Planned[], pruned: Pruned[]): void {
  for (const [at, { name, action, generation, changes, nextRuns, plan, recreates }] of all.entries()) {
    if (at > 0) print('')
    print(`${name} would be ${recreates ? 'deleted and made again' : action}: generation ${generation} (dry run)`)
    for (const change of changes) print(`  ${describeChange(change).replace(`"${unbuilt}"`, '(not built yet)')}`)
    printNextRuns(nextRuns)
    if (plan) printExplanation(plan, '  ')
  }
  if (pruned.length > 0) print('')
  for (const { name } of pruned) print(`${name} would be deleted (dry run)`)
}
