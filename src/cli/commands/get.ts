import type { Condition } from '../../model/conditions.ts'
import type { WorkloadView } from '../../model/views.ts'
import type { Command } from '../command.ts'
import { age, type Columns, sayList, sayTable } from '../table.ts'
import { sayJson } from '../terminal.ts'

const columns: Columns<WorkloadView> = {
  NAME: ({ name }) => name,
  KIND: ({ spec }) => String(spec.kind),
  READY: ({ status: { slots } }) => `${slots.healthy}/${slots.wanted}`,
  GENERATION: ({ generation }) => generation,
  OWNER: ({ owner }) => owner,
  AGE: ({ createdAt }) => age(createdAt),
}

const conditionColumns: Columns<Condition> = {
  CONDITION: ({ type }) => type,
  STATUS: ({ status }) => status,
  REASON: ({ reason }) => reason,
  MESSAGE: ({ message }) => message,
}

export const command: Command<object, [name?: string]> = {
  usage: 'get [name]',
  summary: 'List workloads, or show one with its conditions',
  examples: ['berth get', 'berth get web --json'],
  async run(context, _, name) {
    const { client, json } = context
    if (name === undefined) {
      return sayList(context, await client.call('GET /v1/workloads'), columns, 'There are no workloads.')
    }
    const workload = await client.call('GET /v1/workloads/:name', { params: { name } })
    if (json) sayJson(workload)
    else sayTable(workload.status.conditions, conditionColumns)
  },
}
