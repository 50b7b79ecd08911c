// What names and dates a package.
import { existsSync, readFileSync } from 'node:fs'
import { Refusal, run } from './tools.mjs'

/** @typedef {{ version: string, architecture: string, epochSeconds: number }} Release */
/**
 * @typedef {object} Build
 * @property {Release} release
 * @property {string} root The staged root, which a builder copies and does not change.
 * @property {string} scratch
 */

/** Debian's name for each architecture that Node.js and the native libraries are published for. */
const architectures = new Map([
  ['x64', 'amd64'],
  ['arm64', 'arm64'],
])

/** @returns {Promise<Release>} */
export async function describeRelease() {
  const architecture = architectures.get(process.arch)
  if (!architecture) throw new Refusal(`There are no packages for ${process.arch}. Use npm: see docs/install.md`)
  /** @type {{ version: string }} */
  const { version } = JSON.parse(readFileSync('package.json', 'utf8'))
  return { version, architecture, epochSeconds: await sourceDate() }
}

/** The date of the source and not of the build, so that building twice gives the same bytes. */
async function sourceDate() {
  const given = process.env.SOURCE_DATE_EPOCH
  if (given && !/^\d+$/.test(given)) throw new Refusal(`SOURCE_DATE_EPOCH is "${given}". Give seconds since 1970.`)
  if (given) return Number(given)
  return existsSync('.git') ? Number(await run('git', ['log', '-1', '--format=%ct'])) : Math.floor(Date.now() / 1000)
}
