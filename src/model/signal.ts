/** A typed event. Listeners are called at once, in the order in which they were added. */
export class Signal<Args extends unknown[] = []> {
  private readonly listeners = new Set<(...args: Args) => void>()

  /** Returns a function that removes the listener. */
  on(listener: (...args: Args) => void): () => void {
    this.listeners.add(listener)
    return () => void this.listeners.delete(listener)
  }

  emit(...args: Args): void {
    for (const listener of this.listeners) listener(...args)
  }
}
