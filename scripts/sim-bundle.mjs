import { mkdirSync, mkdtempSync, rmSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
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

/** @type {import('esbuild').BuildOptions} */
const options = { bundle: true, platform: 'node', format: 'esm', packages: 'external', target: 'node20' }

/**
 * Gives every importer the cheap modules of test/sim/stand-ins/, except those modules themselves.
 * @param {string} top
 * @returns {import('esbuild').Plugin}
 */
function standIns(top) {
  const folder = join(top, 'test/sim/stand-ins')
  const replaced = new Map([
    ['node:crypto', 'crypto.ts'],
    ['node:zlib', 'zlib.ts'],
    [join(top, 'src/wire/codec.ts'), 'codec.ts'],
    [join(top, 'test/sim/signatures.ts'), 'signatures.ts'],
  ])
  return {
    name: 'stand-ins',
    setup: (bundler) =>
      bundler.onResolve({ filter: /^node:|(codec|signatures)\.ts$/ }, ({ path, resolveDir }) => {
        const file = replaced.get(path) ?? replaced.get(join(resolveDir, path))
        return file && resolveDir !== folder ? { path: join(folder, file) } : undefined
      }),
  }
}

/**
 * Bundles the simulator with the source under `top`, and returns the file to run.
 * @param {string} top
 * @param {string} outDir
 */
export async function bundleSimulator(top, outDir, entry = 'test/sim/main.ts', { real = true } = {}) {
  const outfile = join(outDir, 'sim.mjs')
  const plugins = real ? [] : [standIns(top)]
  await build({ ...options, entryPoints: [join(top, entry)], outfile, plugins, logLevel: 'error' })
  return outfile
}

/**
 * Each file keeps its own URL, from which it finds the built program.
 * @type {import('esbuild').Plugin}
 */
const ownUrls = {
  name: 'own-urls',
  setup: (bundler) =>
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path }) => ({
      contents: (await readFile(path, 'utf8')).replaceAll('import.meta.url', JSON.stringify(pathToFileURL(path))),
      loader: 'ts',
    })),
}

/**
 * Imports a TypeScript file of this repository, which Node.js 20 cannot do by itself.
 * @param {string} entry
 * @returns {Promise<unknown>}
 */
export async function importTypeScript(entry) {
  const outfile = join(scratchFolder(), 'main.mjs')
  await build({ ...options, entryPoints: [join(root, entry)], outfile, plugins: [ownUrls] })
  return import(pathToFileURL(outfile).href)
}
