/** Maps the items in order, with at most `most` at a time. If `map` rejects, so does this, and the others go on. */
export async function mapAtOnce<T, R>(items: T[], most: number, map: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = []
  const rest = items.entries()
  const work = async (): Promise<void> => {
    for (const [at, item] of rest) results[at] = await map(item)
  }
  await Promise.all(Array.from({ length: Math.min(most, items.length) }, work))
  return results
}
