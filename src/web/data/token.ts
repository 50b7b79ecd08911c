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

/** A browser that is set to keep no site data throws at any use of its storage. */
export function remember(name: string, value: string): void {
  try {
    localStorage.setItem(name, value)
  } catch {
    // It then lasts as long as the page.
  }
}

export function recall(name: string): string | undefined {
  try {
    return localStorage.getItem(name) ?? undefined
  } catch {
    return undefined
  }
}
