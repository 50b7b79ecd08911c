/** Lets time pass, real or virtual, until the condition holds. Rejects if it never does. */
export type Until = (condition: () => boolean) => Promise<void>

/** Awaits a promise that may need virtual time to pass. */
export async function settle<T>(until: Until, promise: Promise<T>): Promise<T> {
  let settled = false
  const mark = () => {
    settled = true
  }
  promise.then(mark, mark)
  await until(() => settled)
  return promise
}
