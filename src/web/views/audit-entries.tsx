import type { JSX } from 'preact'
import { useEffect, useState } from 'preact/hooks'
import { describeEntry } from '../../audit/describe.ts'
import type { Entry } from '../../audit/entry.ts'
import type { Verdict } from '../../audit/verdict.ts'
import { clip, printable } from '../../util/text.ts'
import { Badge, Empty, Placeholder } from '../components/basics.tsx'
import { type Column, Step, Table } from '../components/lists.tsx'
import { failureOf } from '../data/api.ts'
import { type Live, pause } from '../data/live.ts'
import { type Found, type Log, searchLog } from '../data/logs.ts'
import { hasAll, wordsOf } from '../data/search.ts'
import { clock, count } from '../format.ts'
import type { DisplayStatus } from '../status.ts'

const pageSize = 30
const longestSentence = 400
/** A search reads much of the log, so it waits until typing has paused. */
const typingMs = 200

export interface EntryFilter {
  /** The first word of an entry's type, or empty for any. */
  topic: string
  sought: string
}

function predicateOf({ topic, sought }: EntryFilter): ((entry: Entry) => boolean) | undefined {
  const words = wordsOf(sought)
  if (topic === '' && words.length === 0) return undefined
  return (entry) =>
    (topic === '' || entry.type.startsWith(`${topic}.`)) && hasAll(`${entry.type} ${describeEntry(entry)}`, words)
}

/** A verdict that failed vouches for no entry, since what shows as a fault in one log may be a false entry in another. */
function statusOf({ index }: Entry, { node, folder }: Log, found: Verdict | undefined): DisplayStatus {
  if (found?.problems.some(({ log, index: first = 0 }) => log === folder && first <= index)) {
    return { tone: 'bad', word: 'in doubt' }
  }
  const summary = found?.ok ? found.logs.find((log) => log.node === node) : undefined
  if (!summary || index >= summary.entries) return { tone: 'idle', word: 'not verified' }
  return index < summary.witnessed ? { tone: 'good', word: 'witnessed' } : { tone: 'warn', word: 'signed only' }
}

/** Give it a new `key` for another log or filter. */
export function Entries({ log, filter, found }: { log: Log; filter: EntryFilter; found?: Verdict }): JSX.Element {
  const { first = 0 } = log
  const keep = predicateOf(filter)
  /** Where this page and each newer one end. With none it follows the log, which a search does not. */
  const [ends, setEnds] = useState(keep ? [log.size] : [])
  const [{ value, failure }, setLive] = useState<Live<Found>>({})
  const end = Math.min(ends.at(-1) ?? log.size, log.size)
  useEffect(() => {
    const stop = new AbortController()
    const read = async (): Promise<void> => {
      if (keep) await pause(typingMs)
      setLive({ value: await searchLog(log, { end, most: pageSize, keep }, stop.signal) })
    }
    read().catch((error: unknown) => stop.signal.aborted || setLive({ failure: failureOf(error) }))
    return () => stop.abort()
    // After a failure, each new listing of the logs is a reason to try again.
  }, [end, log.source, failure && log])
  const columns: Column<Entry>[] = [
    { title: 'Entry', cell: ({ index }) => index, class: 'dim' },
    { title: 'Time', cell: ({ time }) => <time title={time}>{clock(time)}</time>, class: 'untitled' },
    { title: 'Type', cell: ({ type }) => printable(clip(type, 24)), class: 'wide mono untitled' },
    { title: 'What', cell: (entry) => printable(clip(describeEntry(entry), longestSentence)), class: 'text untitled' },
    { title: 'State', cell: (entry) => <Badge {...statusOf(entry, log, found)} /> },
  ]
  const searched = keep && value ? `Searched ${value.from} to ${value.end - 1} of ` : ''
  const pruned = first > 0 ? `, the first ${first.toLocaleString('en')} pruned` : ''
  const newer = (): void => setEnds(keep && ends.length === 1 ? [log.size] : ends.slice(0, -1))
  const older = (): void => {
    if (value && value.from < end) setEnds([...ends, value.from])
  }
  return (
    <>
      {log.source !== log.node && <Empty>Its node cannot be reached. This is a witness's mirror.</Empty>}
      {!value && <Placeholder failure={failure} />}
      {value?.entries.length === 0 && (
        <Empty>{value.from > first ? 'Nothing matches so far. "Older" searches on.' : 'Nothing matches.'}</Empty>
      )}
      {value && value.entries.length > 0 && (
        <Table rows={value.entries} columns={columns} keyOf={({ index }) => index} />
      )}
      <footer>
        <span>{searched + count(log.size, 'entry', 'entries') + pruned}</span>
        <Step label="Newer" possible={end < log.size} take={newer} />
        <Step label="Older" possible={(value?.from ?? 0) > first} take={older} />
      </footer>
    </>
  )
}
