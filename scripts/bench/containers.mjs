import { execFile } from 'node:child_process'
import { setTimeout as delay } from 'node:timers/promises'
import { promisify } from 'node:util'
import { importTypeScript } from '../sim-bundle.mjs'
import { Berth } from './berth.mjs'
import { nowMs, quantile } from './starts.mjs'

/** @import * as Podman from '../../test/support/podman-store.ts' */
/** @import { Bell, Options } from './starts.mjs' */

const { PodmanStore, image, lacksPodman } = /** @type {typeof Podman} */ (
  await importTypeScript('test/support/podman-store.ts')
)

export { lacksPodman }

/**
 * One container through a peer and its worker, in turn with `podman run -d` on the same store, with the same network and mount.
 * The floor is the three commands of podman's that Berth needs: it resolves the tag, and records a container before it starts.
 * @param {Options} options
 * @param {Bell} bell
 */
export async function container({ samples }, bell) {
  const store = new PodmanStore()
  const containers = store.settings()
  const config = { containers, allow: { runtimes: ['container'], paths: [bell.dir] } }
  const berth = new Berth({ namespaces: false, roles: ['peer', 'worker'], config })
  /** @param {() => Promise<unknown>} ask */
  const timed = async (ask) => {
    await delay(500)
    const askedMs = nowMs()
    return (await Promise.all([bell.rung(1), ask()]))[0] - askedMs
  }
  const [program = '', ...engine] = store.engine
  /** @param {string[]} args */
  const podman = (...args) => promisify(execFile)(program, [...engine, ...args])
  const made = ['--name=own', ...containers.runFlags, `-v=${bell.dir}:${bell.dir}`, image, ...bell.argv]
  const inSteps = async () => {
    await podman('image', 'inspect', image)
    await podman('create', ...made)
    await podman('start', 'own')
  }
  const spec = { image, command: bell.argv, nodes: ['n2'], mounts: [{ from: bell.dir, to: bell.dir }], stopGrace: '0s' }
  try {
    store.importImage()
    await berth.start()
    const [berthMs, runMs, stepsMs] = /** @type {[number[], number[], number[]]} */ ([[], [], []])
    for (let sample = 0; sample < Math.ceil(samples / 5); sample++) {
      const name = `container-${sample}`
      berthMs.push(await timed(() => berth.apply({ name, ...spec })))
      await berth.remove(name)
      runMs.push(await timed(() => podman('run', '-d', ...made)))
      await podman('rm', '--force', '--time=0', 'own')
      stepsMs.push(await timed(inSteps))
      await podman('rm', '--force', '--time=0', 'own')
    }
    return {
      Berth: { containerMs: quantile(berthMs, 0.5), podmanMs: quantile(runMs, 0.5) },
      floor: { containerMs: quantile(stepsMs, 0.5) },
    }
  } finally {
    await berth.close()
    store.remove()
  }
}
