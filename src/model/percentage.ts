/** The number in a text such as `10%`, if it is a whole one from 0 to 100. */
export function percentageOf(text: string): number | undefined {
  return /^(100|[1-9]?\d)%$/.test(text) ? Number.parseInt(text, 10) : undefined
}

/** A count as it is, or a percentage of `total`, rounded down. */
export function countOf(amount: number | string, total: number): number {
  return typeof amount === 'number' ? amount : Math.floor(((percentageOf(amount) ?? 0) * total) / 100)
}
