/**
 * Lets one dial begin in each turn of the event loop, as Node.js accepts one connection in each. Handshakes that have begun
 * so come first. A thousand that began together would each wait for all the others at every step, and time out together.
 *
 * No dial holds a place while it waits for an answer, so silent nodes delay no other. The mesh has at most two dials open
 * for each member, which bounds the queue.
 */
export class DialQueue {
  private readonly waiting: (() => void)[] = []
  private turn: NodeJS.Immediate | undefined

  /** Resolves when a dial may begin, which is at once unless another began in this turn. */
  next(): Promise<void> {
    return new Promise((resolve) => {
      this.waiting.push(resolve)
      if (!this.turn) this.release()
    })
  }

  private release(): void {
    const begin = this.waiting.shift()
    this.turn = begin && setImmediate(() => this.release())
    begin?.()
  }
}
