import { recall, remember } from './storage.ts'

const key = 'berth-token'
let given: string | undefined

/** Moves a token from the address to this origin's storage, where a reload and a second tab find it. */
export function takeToken(): boolean {
  const found = /^#token=([\w-]*)/.exec(location.hash)?.[1]
  if (found === undefined) return false
  history.replaceState(null, '', '/')
  given = found
  remember(key, found)
  return true
}

export function token(): string {
  return given ?? recall(key) ?? ''
}
