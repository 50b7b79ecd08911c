import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { describeProblem } from '../../audit/bundle.ts'
import { describeCompleteness, describeEntries } from '../../audit/summary.ts'
import type { LogSummary } from '../../audit/verdict.ts'
import type { LiveVerdict } from '../../cli/ui/verifier.ts'
import { listSome } from '../../util/list-some.ts'
import { clip, printable } from '../../util/text.ts'
import { Empty, Panel, Placeholder, Title } from '../components/basics.tsx'
import { type Column, Step, Table, useListing } from '../components/lists.tsx'
import { failureOf, verdict } from '../data/api.ts'
import { type Live, polled, useLive } from '../data/live.ts'
import { listLogs } from '../data/logs.ts'
import type { MeshState } from '../data/mesh.ts'
import { clock, count } from '../format.ts'
import type { DisplayStatus } from '../status.ts'
import { Entries, type EntryFilter } from './audit-entries.tsx'

const listEveryMs = 2000
const namesShown = 5
const topics = [
  'access',
  'decision',
  'exec',
  'hook',
  'device',
  'image',
  'instance',
  'invite',
  'log',
  'node',
  'owner',
  'place',
  'quota',
  'requests',
  'secret',
  'strangers',
  'token',
  'unload',
  'volume',
  'workload',
]

/** It reads every log from its start, so it runs once, and again only when asked. */
function useVerdict(): [Live<LiveVerdict>, again: () => void] {
  const [round, setRound] = useState(0)
  const [live, setLive] = useState<Live<LiveVerdict>>({})
  useEffect(() => {
    const stop = new AbortController()
    setLive({})
    verdict(stop.signal).then(
      (value) => setLive({ value, atMs: Date.now() }),
      (error: unknown) => stop.signal.aborted || setLive({ failure: failureOf(error) }),
    )
    return () => stop.abort()
  }, [round])
  return [live, () => setRound(round + 1)]
}

function overall({ value, failure }: Live<LiveVerdict>): DisplayStatus {
  if (!value) return failure ? { tone: 'warn', word: 'Not verified' } : { tone: 'busy', word: 'Verifying' }
  if (!value.ok) return { tone: 'bad', word: 'Verification failed' }
  return value.unreached.length > 0 ? { tone: 'warn', word: 'Verified in part' } : { tone: 'good', word: 'Verified' }
}

const summaryColumns: Column<LogSummary>[] = [
  { title: 'Log', cell: ({ name }) => clip(name, 24), class: 'untitled' },
  { title: 'Entries', cell: describeEntries },
  { title: 'Complete up to', cell: describeCompleteness, class: 'text' },
  { title: 'By', cell: ({ completeBy }) => completeBy.join(', ') || 'nobody', class: 'text' },
]

function Unreached({ found, mirrored }: { found: LiveVerdict; mirrored: boolean }): JSX.Element | null {
  const names = found.unreached.flatMap((node) => (node.mirrored === mirrored ? node.name : []))
  if (names.length === 0) return null

  const checked = mirrored
    ? "Only a witness's mirror was checked, which may lack the latest entries."
    : 'No entry was checked.'
  return <p class="notice warn">{`Out of reach: the log of ${listSome(names, namesShown)}. ${checked}`}</p>
}

function Findings({ found, atMs }: { found: LiveVerdict; atMs: number }): JSX.Element {
  const { shown, pager } = useListing(found.logs, 'logs', 6, ({ name }) => name)
  const entries = count(
    found.logs.reduce((sum, log) => sum + log.entries - log.first, 0),
    'entry',
    'entries',
  )
  return (
    <>
      {found.ok && (
        <Empty>{`${entries} in ${count(found.logs.length, 'log')} passed every check at ${clock(atMs)}.`}</Empty>
      )}
      {found.problems.map(describeProblem).map((problem) => (
        <p key={problem} class="notice bad">
          {printable(problem)}
        </p>
      ))}
      <Unreached found={found} mirrored />
      <Unreached found={found} mirrored={false} />
      {found.ok && <Table rows={shown} columns={summaryColumns} keyOf={({ node }) => node} />}
      {found.ok && pager}
      {found.caveats.length > 0 && (
        <details open={found.caveats.length <= 3}>
          <summary>{`Not vouched for (${found.caveats.length})`}</summary>
          {found.caveats.map((caveat) => (
            <p key={caveat}>{printable(caveat)}</p>
          ))}
        </details>
      )}
    </>
  )
}

export function AuditPage({ mesh }: { mesh: MeshState }): JSX.Element {
  const [checked, verifyAgain] = useVerdict()
  const logs = useLive('logs', polled(listLogs), listEveryMs)
  const [picked, setPicked] = useState(mesh.self.id)
  const log = logs.value?.find(({ node }) => node === picked) ?? logs.value?.[0]
  const [filter, setFilter] = useState<EntryFilter>({ topic: '', sought: '' })
  const tools = (
    <>
      <input
        type="search"
        placeholder="Search"
        aria-label="Search entries"
        value={filter.sought}
        onInput={(event) => setFilter({ ...filter, sought: event.currentTarget.value })}
      />
      <select
        aria-label="Type"
        value={filter.topic}
        onChange={(event) => setFilter({ ...filter, topic: event.currentTarget.value })}
      >
        <option value="">Any type</option>
        {topics.map((topic) => (
          <option key={topic} value={topic}>
            {topic}
          </option>
        ))}
      </select>
      <select aria-label="Log" value={log?.node} onChange={(event) => setPicked(event.currentTarget.value)}>
        {logs.value?.map(({ node, folder }) => (
          <option key={node} value={node}>{`Log of ${clip(folder, 24)}`}</option>
        ))}
      </select>
    </>
  )
  return (
    <>
      <Title name="Audit log" status={overall(checked)}>
        <Step label="Verify again" possible={(checked.value ?? checked.failure) !== undefined} take={verifyAgain} />
      </Title>
      <Panel title="Verification" tools={<code>{`mesh ${mesh.self.mesh}`}</code>}>
        {checked.value ? (
          <Findings found={checked.value} atMs={checked.atMs ?? 0} />
        ) : (
          <Placeholder failure={checked.failure} />
        )}
      </Panel>
      <Panel title="Entries" tools={log && tools}>
        {log ? (
          <Entries
            key={`${log.node} ${filter.topic} ${filter.sought}`}
            log={log}
            filter={filter}
            found={checked.value}
          />
        ) : (
          <Placeholder failure={logs.failure} />
        )}
      </Panel>
    </>
  )
}
