/** The first number from `from` up to `to` that passes a test which all later ones pass too, or else `to`. */
export function firstWhere(from: number, to: number, passes: (at: number) => boolean): number {
  let [low, high] = [from, to]
  while (low < high) {
    const middle = (low + high) >>> 1
    if (passes(middle)) high = middle
    else low = middle + 1
  }
  return low
}
