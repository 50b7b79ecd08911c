// Bundles the program and the supervisor over tsc's files. A daemon then loads a few files in place of a thousand modules.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { build } from 'esbuild'

/** These find their native parts by their own paths. */
export const unbundled = ['level', 'msgpackr-extract']

/** @type {import('esbuild').BuildOptions} */
const forNode = {
  bundle: true,
  platform: 'node',
  format: 'esm',
  target: 'node20',
  // Node.js holds each file's text, at two bytes a character if any is not ASCII, as in comments. Names stay, for stacks.
  minifyWhitespace: true,
  lineLimit: 200,
  legalComments: 'none',
}

export async function buildProgram() {
  const { metafile } = await build({
    ...forNode,
    entryPoints: { 'cli/main': 'src/cli/main.ts' },
    outdir: 'dist',
    chunkNames: 'bundle/[name]-[hash]',
    splitting: true,
    external: unbundled,
    // Libraries that are CommonJS ask for Node's own modules with it.
    banner: { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" },
    metafile: true,
  })
  const entryPoints = ['src/supervisor/main.ts']
  await build({ ...forNode, entryPoints, outfile: 'dist/supervisor/main.js', packages: 'external' })
  const kept = Object.values(metafile.outputs).flatMap(({ inputs }) =>
    Object.entries(inputs).flatMap(([path, { bytesInOutput }]) => (bytesInOutput > 0 ? path : [])),
  )
  if (kept.some((path) => path.endsWith('zod/v4/locales/fr.js'))) {
    throw new Error(
      "The bundle holds all of zod. Write `import * as z from 'zod'`, and import from 'zod/v4/core' by name",
    )
  }
  writeFileSync('dist/bundle/licences.txt', librariesOf(kept).map(noticeOf).join('\n'))
}

/**
 * The folder of each library that one of the files belongs to.
 * @param {string[]} files
 */
export function librariesOf(files) {
  return [...new Set(files.flatMap((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []))].sort()
}

/** @param {string} folder */
export function noticeOf(folder) {
  /** @type {{ name: string, version: string, license: string }} */
  const { name, version, license } = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'))
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|notice)/i.test(file))
  return [
    `== ${name} ${version}: ${license}\n`,
    ...files.map((file) => readFileSync(`${folder}/${file}`, 'utf8')),
  ].join('\n')
}
