import { mkdirSync, mkdtempSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath, pathToFileURL } from 'node:url'
import { bundleSimulator } from './sim-bundle.mjs'

const root = fileURLToPath(new URL('..', import.meta.url))
// Inside node_modules, where the bundle finds its packages.
const cache = join(root, 'node_modules/.cache')
mkdirSync(cache, { recursive: true })
const scratch = mkdtempSync(join(cache, 'sim-'))
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }))
await import(pathToFileURL(await bundleSimulator(root, scratch)))
