import { describeChange } from '../../model/change-text.ts'
import type { FieldChange } from '../../model/spec-diff.ts'
import { print } from '../terminal.ts'

export function printDiff(changes: FieldChange[]): void {
  for (const change of changes) print(`  ${describeChange(change)}`)
}
