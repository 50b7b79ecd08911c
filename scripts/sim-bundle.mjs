import { mkdirSync, mkdtempSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

export const root = fileURLToPath(new URL('..', import.meta.url))

/** A folder that lasts as long as this process. It is inside node_modules, where a bundle finds its packages. */
export function scratchFolder() {
  const cache = join(root, 'node_modules/.cache')
  mkdirSync(cache, { recursive: true })
  const scratch = mkdtempSync(join(cache, 'sim-'))
  process.on('exit', () => rmSync(scratch, { recursive: true, force: true }))
  return scratch
}

/** Bundles the simulator with the source under `top`, and returns the file to run. */
export async function bundleSimulator(top, outDir, entry = 'test/sim/main.ts') {
  const outfile = join(outDir, 'sim.mjs')
  const options = { bundle: true, platform: 'node', format: 'esm', packages: 'external', target: 'node20' }
  await build({ ...options, entryPoints: [join(top, entry)], outfile, logLevel: 'error' })
  return outfile
}
