import type { Explanation } from '../../model/views.ts'
import { type Columns, printTable } from '../table.ts'
import { print } from '../terminal.ts'

export function printExplanation({ slots, notes = [], actions, nodes }: Explanation, indent = ''): void {
  let sections = 0
  const section = <Row>(rows: Row[], columns: Columns<Row>): void => {
    if (rows.length === 0) return
    if (sections++ > 0) print('')
    printTable(rows, columns, indent)
  }
  section(slots, {
    SLOT: ({ slot }) => slot,
    NODE: ({ node }) => node,
    REASON: ({ reason }) => reason,
    MESSAGE: ({ message }) => message,
  })
  section(notes, { NOTE: (note) => note })
  section(actions, {
    NEXT: ({ action }) => action,
    SLOT: ({ slot }) => slot,
    NODE: ({ node }) => node,
    WHY: ({ why }) => why,
  })
  section(nodes, {
    CANDIDATE: ({ node }) => node,
    VERDICT: ({ reason, eligible }) => ({ text: reason, colour: eligible ? 'green' : 'yellow' }),
    WHY: ({ message }) => message,
    'WHAT WOULD HELP': ({ help }) => help,
  })
}
