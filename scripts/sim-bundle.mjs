import { join } from 'node:path'
import { build } from 'esbuild'

/** Bundles the simulator with the source under `root`, and returns the file to run. */
export async function bundleSimulator(root, outDir) {
  const outfile = join(outDir, 'sim.mjs')
  const options = { bundle: true, platform: 'node', format: 'esm', packages: 'external', target: 'node20' }
  await build({ ...options, entryPoints: [join(root, 'test/sim/main.ts')], outfile, logLevel: 'error' })
  return outfile
}
