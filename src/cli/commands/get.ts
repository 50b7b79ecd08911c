import type { Condition } from '../../model/conditions.ts'
import type { WorkloadView } from '../../model/views.ts'
import { describeMatrix, describePassed, describeSlots, slotFraction, stateOf } from '../../model/workload-state.ts'
import { BerthError } from '../../util/errors.ts'
import type { Command } from '../command.ts'
import { age, type Cell, type Columns, printTable } from '../table.ts'
import { print, printJson } from '../terminal.ts'
import { authorFacts, printFacts } from '../views/facts.ts'
import { askUsual, type ListOptions, listFlags, noneOf, printListing, queriesOf } from '../views/listing.ts'

const colours = { good: 'green', busy: 'yellow', warn: 'yellow', bad: 'red', idle: undefined } as const

function stateCell(view: WorkloadView): Cell {
  const { word, tone } = stateOf(view)
  const colour = colours[tone]
  return colour ? { text: word, colour } : word
}

const columns: Columns<WorkloadView> = {
  NAME: ({ name }) => name,
  KIND: ({ spec }) => String(spec.kind),
  STATE: stateCell,
  SLOTS: slotFraction,
  GENERATION: ({ generation }) => generation,
  OWNER: ({ owner }) => owner,
  AGE: ({ createdAt }) => age(createdAt),
}

const conditionColumns: Columns<Condition> = {
  CONDITION: ({ type }) => type,
  STATUS: ({ status }) => status,
  REASON: ({ reason }) => reason,
  SINCE: ({ lastTransitionTime }) => age(lastTransitionTime),
  MESSAGE: ({ message }) => message,
}

/** A list, or a script of several lines, is shown as it would be written in JSON. */
function commandLine(command: unknown): unknown {
  return Array.isArray(command) || String(command).includes('\n') ? JSON.stringify(command) : command
}

function printWorkload(view: WorkloadView): void {
  const { name, uid, generation, owner, standIn, spec, status, rolledBack, createdAt } = view
  const observed = status.observedGeneration === generation ? '' : ` (the status is of ${status.observedGeneration})`
  const facts = {
    Name: `${name}${view.deleting ? ' (being deleted)' : ''}`,
    App: view.app,
    Uid: uid,
    Kind: spec.kind,
    Image: spec.image,
    Command: commandLine(spec.command),
    After: Array.isArray(spec.after) ? spec.after.join(', ') : undefined,
    Matrix: spec.matrix && describeMatrix(spec.matrix as Record<string, string[]>),
    Parallel: spec.parallel,
    Failures: spec.maxFailures === undefined ? undefined : `at most ${spec.maxFailures}`,
    Schedule: spec.schedule && [spec.schedule, spec.timezone].filter(Boolean).join(' in '),
    'Last run': status.schedule?.lastRun?.message,
    'Next run': status.schedule?.nextRun,
    State: stateOf(view).word,
    Slots: describeSlots(view),
    Stage: status.stage && `${status.stage.number} of ${status.stage.of}`,
    Generation: `${generation}${observed}`,
    ...authorFacts(view),
    'Rolled back': rolledBack,
    Owner: standIn ? `${owner} (away; ${standIn} stands in)` : owner,
    Created: `${createdAt} (${age(createdAt)} ago)`,
  }
  printFacts(Object.entries(facts))
  printFacts(describePassed(status.coverage).map((line) => ['Nodes', line]))
  printFacts((status.notes ?? []).map((note) => ['Note', note]))
  print('')
  printTable(status.conditions, conditionColumns)
}

export const command: Command<ListOptions, [name?: string]> = {
  usage: 'get [name]',
  summary: 'List workloads, or show one with its conditions',
  details: "SLOTS counts a service's healthy slots of the present spec, and a job's that have succeeded.",
  options: listFlags('name'),
  examples: [
    'berth get',
    'berth get --app shop',
    'berth get --all --prefix build-',
    'berth get web --json',
    'berth get --watch',
  ],
  async run(context, options, name) {
    const { client, json } = context
    const queries = queriesOf(context, options, name)
    if (name !== undefined && (options.limit ?? options.after) !== undefined) {
      throw new BerthError('invalid', 'one workload has no pages. Leave out --limit and --after, or the name')
    }
    const table = { command: 'get', columns, placeOf: (view: WorkloadView) => view.name }
    if (options.watch) {
      const { printChanges } = await import('../views/watch-table.ts')
      return printChanges(
        context,
        queries,
        (query) => client.lines('GET /v1/watch/workloads', { query: { ...query, workload: name } }),
        table,
      )
    }
    if (name === undefined) {
      const list = await askUsual(queries, (query) => client.list('GET /v1/workloads', { query }))
      await printListing(context, list, options, { ...table, none: noneOf('workloads', options, list) })
      return
    }
    const view = await client.call('GET /v1/workloads/:name', { params: { name } })
    return json ? printJson(view) : printWorkload(view)
  },
}
