import { afterAll, beforeAll } from 'vitest'
import { image, PodmanStore } from '../support/podman-store.ts'

export { lacksPodman } from '../support/podman-store.ts'

/** A `PodmanStore` with one busybox image, for the tests of a file or a `describe`. */
export function usePodman() {
  let store: PodmanStore

  beforeAll(() => {
    store = new PodmanStore()
    store.importImage()
  })
  afterAll(() => store.remove())

  return {
    image,
    podman: (...args: string[]) => store.podman(...args),
    variant: (name: string, script: string, ...changes: string[]) => store.variant(name, script, ...changes),
    settings: (network?: 'none' | 'slirp4netns') => store.settings(network),
  }
}
