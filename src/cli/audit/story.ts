import type { BerthClient } from '../../api/client.ts'
import { nodeNameOf } from '../../audit/bundle.ts'
import { describeEntry } from '../../audit/describe.ts'
import { type Entry, parseEntry } from '../../audit/entry.ts'
import { splitLines } from '../../audit/lines.ts'
import { type AuthorProof, type Authors, authorClaimIn, SpecHistory } from '../../audit/spec-history.ts'
import { type LogExcerpt, mergeTimeline, type Step } from '../../audit/timeline.ts'
import type { FieldChange } from '../../model/spec-diff.ts'
import { LazyMap } from '../../util/lazy-map.ts'
import { note, warn } from '../terminal.ts'
import { prunedNote, verifyWithAuthors } from './read-report.ts'
import { fetchBundle } from './sources.ts'
import { findingsOf } from './verify.ts'

export interface DescribedStep extends Step {
  text: string
  /** These two are of a generation. A statement in a log that has not been verified makes its author `signed`. */
  authorProof?: AuthorProof | 'signed'
  diff?: FieldChange[]
}

function describeSteps(excerpts: LogExcerpt[], authors?: Authors): DescribedStep[] {
  const history = new SpecHistory()
  for (const { entries } of excerpts) for (const entry of entries) history.take(entry)
  const proofOf = (entry: Entry): DescribedStep['authorProof'] =>
    authors?.proofOf(authorClaimIn(entry)) ?? (history.isStated(entry) ? 'signed' : 'reported')
  return mergeTimeline(excerpts).map(({ node, entry }) => ({
    node,
    entry,
    text: describeEntry(entry),
    ...(entry.type === 'workload.applied' && { authorProof: proofOf(entry), diff: history.diffOf(entry) }),
  }))
}

export async function storyFromMesh(client: BerthClient, workload: string): Promise<DescribedStep[]> {
  const [{ logs }, nodes] = await Promise.all([fetchBundle(client, { workload }), client.call('GET /v1/nodes')])
  const excerpts: LogExcerpt[] = []
  for (const { folder, node, events, first } of logs) {
    const excerpt: LogExcerpt = { name: nodeNameOf(folder, node), node, entries: [] }
    for await (const lines of splitLines(events()))
      excerpt.entries.push(...lines.flatMap((line) => parseEntry(line) ?? []))
    excerpts.push(excerpt)
    if (first) note(prunedNote(excerpt.name, first))
  }
  const absent = nodes.filter(({ id }) => !logs.some(({ node }) => node === id)).map(({ name }) => name)
  if (absent.length > 0) warn(`the story lacks the logs of ${absent.join(', ')}, which this node cannot get`)
  return describeSteps(excerpts)
}

/** None if the export does not verify. */
export async function storyFromExport(
  dir: string,
  workload: string,
  mesh?: string,
): Promise<DescribedStep[] | undefined> {
  const excerpts = new LazyMap<string, LogExcerpt>((node) => ({ name: '', node, entries: [] }))
  const { verdict, authors, notes } = await verifyWithAuthors(dir, {
    mesh,
    visit(entry, { name, node }) {
      if (entry.workload !== workload) return
      excerpts.of(node).name = nodeNameOf(name, node)
      excerpts.of(node).entries.push(entry)
    },
  })
  for (const line of [...findingsOf(verdict), ...notes]) note(line)
  return verdict.ok ? describeSteps([...excerpts.values()], authors) : undefined
}
