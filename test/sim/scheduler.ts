/** A daemon's process or a machine's boot. Its events end with it. */
export class Life {
  alive = true
  frozenUntilMs = 0
  /** Called after each of its events, once all that the event set off has run. */
  afterEvent?: () => void
}

interface Event {
  atMs: number
  order: number
  life?: Life
  run?: () => void
}

const before = (a: Event, b: Event) => a.atMs < b.atMs || (a.atMs === b.atMs && a.order < b.order)

const settled = Promise.resolve()

/** The one queue that orders all events, on virtual time. */
export class Scheduler {
  nowMs = 0
  events = 0
  private readonly heap: Event[] = []
  private order = 0

  /** Returns a function that cancels the event. */
  after(ms: number, life: Life | undefined, run: () => void): () => void {
    const event: Event = { atMs: this.nowMs + ms, order: this.order++, life, run }
    this.push(event)
    return () => {
      event.run = undefined
    }
  }

  /** Runs events until `done` holds, or up to `untilMs`. Returns whether it holds. */
  run(untilMs: number, done: () => boolean): Promise<boolean> {
    return new Promise((resolve, reject) => {
      let last: Life | undefined
      // A tick that is queued from a microtask runs once every microtask has.
      const afterMicrotasks = () => process.nextTick(step)
      const step = () => {
        try {
          last?.afterEvent?.()
          if (done()) return resolve(true)
          const event = this.take(untilMs)
          this.nowMs = event?.atMs ?? Math.max(this.nowMs, untilMs)
          if (!event) return resolve(done())
          this.events++
          last = event.life
          event.run?.()
          settled.then(afterMicrotasks)
        } catch (error) {
          reject(error)
        }
      }
      settled.then(afterMicrotasks)
    })
  }

  /** The next event that is to run by then. */
  private take(untilMs: number): Event | undefined {
    for (let event = this.heap[0]; event && event.atMs <= untilMs; event = this.heap[0]) {
      this.pop()
      const { life, run } = event
      if (!run || (life && !life.alive)) continue
      if (!life || life.frozenUntilMs <= event.atMs) return event
      event.atMs = life.frozenUntilMs
      event.order = this.order++
      this.push(event)
    }
    return undefined
  }

  private push(event: Event): void {
    const { heap } = this
    let at = heap.length
    for (let parent = (at - 1) >> 1; at > 0 && before(event, heap[parent] as Event); parent = (at - 1) >> 1) {
      heap[at] = heap[parent] as Event
      at = parent
    }
    heap[at] = event
  }

  private pop(): void {
    const { heap } = this
    const last = heap.pop() as Event
    if (heap.length === 0) return
    let at = 0
    for (let child = 1; child < heap.length; child = 2 * at + 1) {
      if (child + 1 < heap.length && before(heap[child + 1] as Event, heap[child] as Event)) child++
      if (!before(heap[child] as Event, last)) break
      heap[at] = heap[child] as Event
      at = child
    }
    heap[at] = last
  }
}
