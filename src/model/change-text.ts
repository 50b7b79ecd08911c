import type { GenerationView } from './generation-view.ts'
import type { FieldChange } from './spec-diff.ts'

/** As in `~ replicas: 1 -> 2`. */
export function describeChange({ field, from, to, hidden, maybe }: FieldChange): string {
  if (maybe) return `? ${field} may have changed`
  const sides = [from, to].flatMap((value) => (value === undefined ? [] : JSON.stringify(value)))
  const sign = from === undefined ? '+' : to === undefined ? '-' : '~'
  return `${sign} ${field}${hidden ? '' : `: ${sides.join(' -> ')}`}`
}

/** What a generation changed, in lines. */
export function describeGeneration(view: GenerationView): string[] {
  const { generation, written, change, reason, diffFrom, diff, hasFiles } = view
  return [
    ...(change === 'rollback' ? [`back to the spec of generation ${written}${reason ? `: ${reason}` : ''}`] : []),
    ...(diffFrom !== null && diffFrom < generation - 1 ? [`since generation ${diffFrom}:`] : []),
    ...diff.map(describeChange),
    ...(hasFiles ? [] : ['(its files are no longer kept)']),
  ]
}
