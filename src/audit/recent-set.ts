/** Remembers at least the last `capacity` values, in two generations: dropping one at a time takes far longer. */
export class RecentSet<T> {
  private latest = new Set<T>()
  private earlier = new Set<T>()

  constructor(private readonly capacity: number) {}

  has(value: T): boolean {
    return this.latest.has(value) || this.earlier.has(value)
  }

  add(value: T): void {
    if (this.latest.size >= this.capacity) [this.earlier, this.latest] = [this.latest, new Set()]
    this.latest.add(value)
  }
}
