/** The eight words of the last digest. */
export const words = new Int32Array(8)

const rotate = (word: number, bits: number) => (word << bits) | (word >>> (32 - bits))

/**
 * Leaves in `words` a digest of the bytes before `to`, with 128 bits of state. It tells accidents apart, and
 * resists no search. Each step can be undone, so two inputs that differ in one word never have the same digest.
 */
export function digest(bytes: Uint8Array, to: number): void {
  let a = 0x243f6a88
  let b = 0x13198a2e
  let c = 0x03707344
  let d = 0x299f31d0
  for (let at = 0, round = -8; round < words.length; at += 4) {
    let word = to
    if (at + 4 <= to) word = bytes[at] | (bytes[at + 1] << 8) | (bytes[at + 2] << 16) | (bytes[at + 3] << 24)
    else if (at < to) for (let last = at; last < to; last++) word = (word << 8) | bytes[last]
    // Eight rounds spread the last word and the length over the state, and eight more give the result.
    else if (round++ >= 0) words[round - 1] = d
    const mixed = (rotate(Math.imul(a ^ word, 0x9e3779b1), 15) + d) | 0
    a = b
    b = c ^ mixed
    c = d
    d = mixed
  }
}
