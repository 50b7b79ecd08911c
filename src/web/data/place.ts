import { useEffect, useState } from 'preact/hooks'
import { takeToken } from './token.ts'

/** What the address shows. A node is given by its id, since two may have one name after a split. */
export type Place = { view: 'overview' | 'audit' } | { view: 'workload' | 'node'; key: string }

export function hrefOf(place: Place): string {
  if ('key' in place) return `#/${place.view}/${place.key}`
  return place.view === 'audit' ? '#/audit' : '#/'
}

function placeOf(hash: string): Place {
  const [, view, key] = hash.split('/')
  if ((view === 'workload' || view === 'node') && key) return { view, key }
  return { view: view === 'audit' ? view : 'overview' }
}

export function usePlace(): Place {
  const [hash, setHash] = useState(location.hash)
  useEffect(() => {
    const update = (): void => (takeToken() ? location.reload() : setHash(location.hash))
    addEventListener('hashchange', update)
    update()
    return () => removeEventListener('hashchange', update)
  }, [])
  return placeOf(hash)
}
