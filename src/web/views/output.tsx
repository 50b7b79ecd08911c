import type { JSX } from 'preact'
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from 'preact/hooks'
import type { InstanceView } from '../../model/views.ts'
import { Empty, Panel } from '../components/basics.tsx'
import { type ApiError, failureOf, lines } from '../data/api.ts'
import { pause, throttled, useVisible } from '../data/live.ts'
import { keptLines, type Line, readable, Scrollback } from '../data/output.ts'

/** With more slots than this, one is followed at a time. */
const mostAtOnce = 16
const firstTail = 100
/** Between two reads, so that a flood of output leaves the page time to draw. */
const restMs = 10
const retryMs = 500
/** What a restart of the daemon looks like. */
const transientCodes: ApiError['code'][] = ['no-daemon', 'no-answer', 'no-server', 'unavailable', 'busy']

function Screen({ shown }: { shown: Line[] }): JSX.Element {
  const screen = useRef<HTMLDivElement>(null)
  const atEnd = useRef(true)
  useLayoutEffect(() => {
    if (atEnd.current) screen.current?.scrollTo(0, screen.current.scrollHeight)
  })
  const scrolled = ({ scrollHeight, scrollTop, clientHeight }: Element): void => {
    atEnd.current = scrollHeight - scrollTop - clientHeight < 24
  }
  return (
    <div
      ref={screen}
      class="screen"
      role="log"
      aria-live="off"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it
      tabIndex={0}
      onScroll={(event) => scrolled(event.currentTarget)}
    >
      {shown.map(({ key, slot, stream, text }) => (
        <div key={key} class={stream} data-slot={slot}>
          {readable(text)}
        </div>
      ))}
    </div>
  )
}

/** Reads a workload's output into `scrollback` until it ends, and goes on after a restart of the daemon. */
async function follow(
  { name, slot, signal }: { name: string; slot: string | undefined; signal: AbortSignal },
  scrollback: Scrollback,
  draw: () => void,
): Promise<void> {
  let isBroken = false
  // After a break it goes back as far as the screen holds, so that nothing written meanwhile is missed.
  for (let tail = firstTail; !signal.aborted; tail = keptLines) {
    try {
      const request = { params: { name }, query: { follow: true, tail, slot }, signal }
      for await (const events of lines('GET /v1/workloads/:name/logs', request)) {
        isBroken = false
        for (const event of events) scrollback.take(event)
        draw()
        await pause(restMs)
      }
      return
    } catch (error) {
      if (signal.aborted || !transientCodes.includes(failureOf(error).code)) throw error
      if (!isBroken) scrollback.note('the connection broke; following goes on when it is back')
      isBroken = true
      draw()
      await pause(retryMs)
    }
  }
}

export function Output({ name, instances }: { name: string; instances: InstanceView[] }): JSX.Element {
  const slots = useMemo(() => [...new Set(instances.map(({ slot }) => String(slot)))], [instances])
  const [following, setFollowing] = useState(false)
  const [picked, setPicked] = useState('')
  const [shown, setShown] = useState<Line[]>()
  const visible = useVisible()
  const slot = picked || (slots.length > mostAtOnce ? slots[0] : undefined)

  useEffect(() => {
    if (!following || !visible) return undefined
    const stop = new AbortController()
    const { signal } = stop
    const scrollback = new Scrollback()
    const draw = throttled(() => signal.aborted || setShown([...scrollback.lines]))
    const ended = (why: string): void => {
      if (signal.aborted) return
      scrollback.note(why)
      setShown([...scrollback.lines])
      setFollowing(false)
    }
    setShown([])
    follow({ name, slot, signal }, scrollback, draw).then(
      () => ended('end of output'),
      (error: unknown) => ended(failureOf(error).message),
    )
    return () => stop.abort()
  }, [name, slot, following, visible])

  const options = useMemo(
    () => slots.map((one) => <option key={one} value={one}>{`Slot ${one}`}</option>),
    [slots.join()],
  )
  const tools = (
    <>
      {(slots.length > 1 || picked) && (
        <select aria-label="Slot" value={slot ?? ''} onChange={(event) => setPicked(event.currentTarget.value)}>
          {slots.length <= mostAtOnce && <option value="">All slots</option>}
          {options}
        </select>
      )}
      <button type="button" onClick={() => setFollowing(!following)}>
        {following ? 'Stop' : 'Follow'}
      </button>
    </>
  )
  const screen = useMemo(() => shown && <Screen shown={shown} />, [shown])
  return (
    <Panel title="Output" tools={tools}>
      {screen ?? <Empty>Output is read only when you ask, since each reading is recorded in the audit log.</Empty>}
    </Panel>
  )
}
