import { describeExit, type Exit, succeeded } from '../../model/exit.ts'
import type { InstanceView } from '../../model/views.ts'
import { type Columns, printTable } from '../table.ts'
import { type Colour, print } from '../terminal.ts'

/** `offline` and `skipped` are given only where the command cannot have started. */
const colours = {
  succeeded: 'green',
  failed: 'red',
  unknown: 'yellow',
  cancelled: 'yellow',
  skipped: 'yellow',
  offline: 'yellow',
} satisfies Record<string, Colour>

export interface Outcome {
  result: keyof typeof colours
  exitCode?: number
  message?: string
}

export interface NodeResult extends Outcome {
  node: string
  /** The job's name, if one was made. */
  job?: string
}

export const interruptedEarly: Outcome = { result: 'skipped', message: 'interrupted before it started' }

export function outcomeOfExit(exit: Exit): Outcome {
  if (succeeded(exit)) return { result: 'succeeded', exitCode: 0 }
  const message = `it ${describeExit(exit)}`
  if (exit.reason === 'Unknown') return { result: 'unknown', message }
  if (exit.reason === 'NeverStarted') return { result: 'skipped', message }
  if (exit.reason === 'Stopped' || exit.callerGone) return { result: 'cancelled', message }
  return { result: 'failed', exitCode: exit.code, message }
}

export function outcomeOfInstance({ reason = 'Unknown', exitCode, message }: InstanceView): Outcome {
  if (reason === 'Exited' && exitCode === 0) return { result: 'succeeded', exitCode }
  if (reason === 'Unknown' || reason === 'Interrupted') return { result: 'unknown', message }
  if (reason === 'Stopped' || reason === 'Cancelled') return { result: 'cancelled', message }
  return { result: 'failed', exitCode: exitCode ?? undefined, message }
}

const columns: Columns<NodeResult> = {
  NODE: ({ node }) => node,
  RESULT: ({ result }) => ({ text: result, colour: colours[result] }),
  EXIT: ({ exitCode }) => exitCode,
  MESSAGE: ({ message }) => message,
}

/** What needs attention comes last, where a long table leaves it on the screen. */
export function printResults(all: NodeResult[]): void {
  const groups = Object.keys(colours).map((word) => ({ word, rows: all.filter(({ result }) => result === word) }))
  printTable(
    groups.flatMap(({ rows }) => rows),
    columns,
  )
  const counts = groups.flatMap(({ word, rows }) => (rows.length > 0 ? `${rows.length} ${word}` : []))
  print(`${all.length} ${all.length === 1 ? 'node' : 'nodes'}: ${counts.join(', ')}`)
}
