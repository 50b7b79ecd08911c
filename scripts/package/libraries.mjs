// Puts the libraries that the bundle leaves out in a package, and the licences of all.
import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { join, relative } from 'node:path'
import { librariesOf, noticeOf, unbundled } from '../build-program.mjs'
import { copy, filesIn, put } from './files.mjs'

/** Only the verifier's threads load it, by its path. */
const forThreads = ['sodium-native']

/** @param {string} root */
export function stageLibraries(root) {
  const loaded = loadedBy([...unbundled, ...forThreads])
  const folders = librariesOf(loaded)
  // A library's scripts go whole, in case it loads one late. Of its native builds only the one that it chose goes.
  const files = [...folders.flatMap(scriptsOf), ...loaded.filter((path) => path.endsWith('.node'))]
  for (const path of files) copy(path, join(root, path))

  // Preact is in the dashboard's bundle, and not the program's.
  const notices = [...folders, 'node_modules/preact'].flatMap((folder) => [
    noticeOf(folder),
    ...compiledInNotices(folder),
  ])
  notices.push(`== ${readFileSync('packaging/licences/libsodium.txt', 'utf8')}`)
  put(join(root, 'licences/libraries.txt'), [readFileSync('dist/bundle/licences.txt', 'utf8'), ...notices].join('\n'))
}

/**
 * The files that Node.js loads for these libraries. Their declared dependencies also serve browsers and compilers.
 * @param {string[]} names
 */
function loadedBy(names) {
  const require = createRequire(import.meta.url)
  /** @type {Set<NodeJS.Module | undefined>} */
  const modules = new Set()
  for (const name of names) {
    require(name)
    modules.add(require.cache[require.resolve(name)])
  }
  for (const module of modules) for (const child of module?.children ?? []) modules.add(child)
  return [...modules].flatMap((module) => (module ? relative('.', module.filename) : []))
}

/** @param {string} folder */
function scriptsOf(folder) {
  return filesIn(folder)
    .filter((path) => /\.(c?js|json)$/.test(path) && !/^(bin|test|node_modules)\//.test(path))
    .map((path) => join(folder, path))
    .filter((path) => !readFileSync(path, 'utf8').startsWith('#!'))
}

/**
 * The licences of the C++ that a native build was made from, such as LevelDB.
 * @param {string} folder
 */
function compiledInNotices(folder) {
  return filesIn(folder)
    .filter((path) => /^deps\/.*\/(LICENSE|COPYING)$/.test(path))
    .map((path) => `== ${relative('node_modules', folder)}/${path}\n\n${readFileSync(join(folder, path), 'utf8')}`)
}
