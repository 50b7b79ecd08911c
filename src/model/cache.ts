/** A map that drops its oldest entry when it is full. */
export class Cache<K, V> {
  private readonly entries = new Map<K, V>()

  constructor(private readonly capacity: number) {}

  get(key: K): V | undefined {
    return this.entries.get(key)
  }

  set(key: K, value: V): V {
    if (!this.entries.delete(key) && this.entries.size >= this.capacity) {
      this.entries.delete(this.entries.keys().next().value as K)
    }
    this.entries.set(key, value)
    return value
  }

  delete(key: K): void {
    this.entries.delete(key)
  }
}
