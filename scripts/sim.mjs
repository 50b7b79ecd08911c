import { pathToFileURL } from 'node:url'
import { bundleSimulator, root, scratchFolder } from './sim-bundle.mjs'

// Scenarios are played as `npm test` plays them.
const real = process.argv.some((arg) => /^--(real|scenario)\b/.test(arg))
await import(pathToFileURL(await bundleSimulator(root, scratchFolder(), undefined, { real })).href)
