// Runs test/chaos/main.ts, which Node 20 cannot import as it is. See docs/faults.md.
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import { build } from 'esbuild'
import { root, scratchFolder } from './sim-bundle.mjs'

/** Each file keeps its own URL, from which it finds the built program. */
const ownUrls = {
  name: 'own-urls',
  setup: (bundler) =>
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => ({
      contents: (await readFile(path, 'utf8')).replaceAll('import.meta.url', JSON.stringify(pathToFileURL(path))),
      loader: 'ts',
    })),
}

const outfile = join(scratchFolder(), 'chaos.mjs')
const options = { bundle: true, platform: 'node', format: 'esm', packages: 'external', target: 'node20' }
await build({ ...options, entryPoints: [join(root, 'test/chaos/main.ts')], outfile, plugins: [ownUrls] })
await import(pathToFileURL(outfile))
