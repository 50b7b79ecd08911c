import { spawn } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { createServer, type RequestListener } from 'node:http'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import type { Ran } from '../../src/cli/demo/local-node.ts'
import { quote } from '../../src/system/programs.ts'
import { program } from '../support/cluster.ts'

export function scratch(onFinished = onTestFinished) {
  const dir = mkdtempSync(join(tmpdir(), 'berth-cli-'))
  onFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}

/** Runs a program to its end. `dir` is its BERTH_DIR, so that no test can reach the machine's own daemon. */
export function execute(dir: string, [command, ...args]: string[], { input = '', env = {} } = {}): Promise<Ran> {
  const child = spawn(command, args, { env: { ...process.env, BERTH_DIR: dir, ...env } })
  const output = { stdout: '', stderr: '' }
  for (const stream of ['stdout', 'stderr'] as const) {
    child[stream].setEncoding('utf8').on('data', (text) => {
      output[stream] += text
    })
  }
  child.stdin.on('error', () => {}).end(input)
  return new Promise((resolve, reject) =>
    child.on('error', reject).on('close', (status) => resolve({ status, ...output })),
  )
}

export const berthWords = [process.execPath, program]
export const berthInShell = berthWords.map(quote).join(' ')

export function berth(dir: string, ...args: string[]) {
  return execute(dir, [...berthWords, ...args])
}

/** The command line that gives `berth ARGS` a terminal. */
export function onTerminal(args: string) {
  return ['script', '-qec', `TERM=xterm ${berthInShell} ${args}`, '/dev/null']
}

/** A folder whose socket answers as told, for what a real daemon cannot be made to do on cue. */
export async function standIn(listener: RequestListener, onFinished = onTestFinished) {
  const dir = scratch(onFinished)
  const server = createServer(listener)
  await new Promise<void>((resolve) => server.listen(join(dir, 'api.sock'), resolve))
  onFinished(() => {
    server.close().closeAllConnections()
  })
  return dir
}
