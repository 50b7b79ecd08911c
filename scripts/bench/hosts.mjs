// Where the nodes of a benchmark run, and what /proc says of them.
import { execFileSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { build } from 'esbuild'

// Node 20 cannot import TypeScript.
const entryPoints = [fileURLToPath(new URL('../../test/support/namespaces.ts', import.meta.url))]
const [{ text: source }] = (await build({ entryPoints, format: 'esm', write: false })).outputFiles
export const { Internet, lacksNamespaces } = await import(`data:text/javascript,${encodeURIComponent(source)}`)

export function runOn({ prefix }, argv, input = '') {
  const [command, ...args] = [...prefix, ...argv]
  execFileSync(command, args, { input })
}

/** A machine with a route to the others, and to nothing else. */
export async function machineOf(internet) {
  const machine = await internet.machine()
  const gateway = machine.address.replace(/\d+$/, '1')
  runOn(machine, ['ip', '-batch', '-'], `route delete default\nroute add 10.77.0.0/16 via ${gateway}`)
  return machine
}

function read(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8')
  } catch {
    return ''
  }
}

/** The living processes under these, and these themselves. */
export function treeOf(roots) {
  const all = readdirSync('/proc').flatMap((pid) => {
    const [, name, state, parent] = /^\d+ \((.*)\) (\S) (\d+)/s.exec(/^\d+$/.test(pid) ? read(pid, 'stat') : '') ?? []
    return name && state !== 'Z' ? { pid: Number(pid), name, parent: Number(parent) } : []
  })
  const tree = all.filter(({ pid }) => roots.includes(pid))
  for (const { pid } of tree) tree.push(...all.filter(({ parent }) => parent === pid))
  return tree
}

export const isWorkload = ({ name }) => name === 'sleep'
const sum = (numbers) => numbers.reduce((total, one) => total + one, 0)

/** `kind` is Pss or Rss. Workloads are left out. */
export function megabytesOf(roots, kind) {
  const pattern = new RegExp(`^${kind}:\\s+(\\d+)`, 'm')
  const own = treeOf(roots).filter((found) => !isWorkload(found))
  return sum(own.map(({ pid }) => Number(pattern.exec(read(pid, 'smaps_rollup'))?.[1] ?? 0) * 1024)) / 1e6
}

/** Of every thread, by the scheduler's own count. */
export function cpuMsOf(roots) {
  const threads = treeOf(roots).flatMap(({ pid }) => readdirSync(`/proc/${pid}/task`).map((id) => `${pid}/task/${id}`))
  return sum(threads.map((thread) => Number(read(thread, 'schedstat').split(' ')[0]))) / 1e6
}
