import { execFile } from 'node:child_process'
import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect } from 'vitest'
import { program, testCluster } from '../support/cluster.ts'
import { blocksOf } from '../support/pages.ts'

const root = join(import.meta.dirname, '../..')

interface Guide {
  page: string
  /** The folder in which its commands run. */
  example: string
  /** Each YAML block of the page must be a part of one of these. */
  files: string[]
  /** The node that its first block of commands starts. */
  name: string
}

/** Runs the commands of a guide for one node. `shown` are the lines that the page says they print. */
export async function runGuide({ page, example, files, name }: Guide, signal: AbortSignal) {
  const cluster = testCluster()
  const cwd = join(cluster.dir, 'example')
  cpSync(join(root, example), cwd, { recursive: true })
  const text = readFileSync(join(root, page), 'utf8')
  const yaml = files.map((file) => readFileSync(join(cwd, file), 'utf8')).join()
  for (const excerpt of blocksOf(text, 'yaml')) expect(yaml).toContain(excerpt)
  const [daemon = '', ...commands] = blocksOf(text, 'sh')
  const node = await cluster.add(name, { flags: daemon.trim().split(' ').slice(2), prefix: ['env', '-C', cwd] })

  const script = ['exec 2>&1', `berth() { "${process.execPath}" "${program}" "$@"; }`, ...commands].join('\n')
  const env = { PATH: process.env.PATH, BERTH_DIR: node.dir, HOME: cwd }
  const { stdout } = await promisify(execFile)('bash', ['-e', '-c', script], { cwd, env, signal }).catch((error) =>
    expect.fail(error.stdout),
  )
  return { node, stdout, shown: blocksOf(text, 'text').join('').trim().split('\n') }
}
