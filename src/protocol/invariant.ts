/**
 * Stops a change that could leave a second or a forgotten copy. The commit around it is abandoned, so nothing is stored or sent.
 * Use it only for what no message from another node can make false.
 */
export function invariant(holds: boolean, what: string): asserts holds {
  if (!holds) throw new Error(`invariant violated: ${what}`)
}
