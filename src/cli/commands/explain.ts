import type { Command } from '../command.ts'
import { print, printJson } from '../terminal.ts'
import { printExplanation } from '../views/explanation.ts'
import { authorFacts, printFacts } from '../views/facts.ts'

export const command: Command<object, [name: string]> = {
  usage: 'explain <name>',
  summary: 'Say why each node was chosen or passed over, and what would unblock a slot',
  details:
    "It shows the planner's own result: each slot, what happens next, and each node as a candidate for one more copy.",
  examples: ['berth explain web'],
  async run({ client, json }, _, name) {
    const explanation = await client.call('GET /v1/workloads/:name/explanation', { params: { name } })
    if (json) return printJson(explanation)
    const facts = Object.entries(authorFacts(explanation)).filter(([, value]) => value !== undefined)
    printFacts(facts)
    if (facts.length > 0) print('')
    printExplanation(explanation)
  },
}
