import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { chmodSync, existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { expect, onTestFinished } from 'vitest'
import type { Launch } from '../../src/host/runtime.ts'
import { nodeFileSchema } from '../../src/model/node-file.ts'
import { SupervisedRuntime } from '../../src/supervisor/client.ts'
import { readOutput } from '../../src/supervisor/output/reader.ts'
import { uptimeMs } from '../../src/system/boot.ts'
import { readText, tryTo } from '../../src/system/files.ts'
import type { RuntimeHarness } from '../contract/runtime.ts'

export const dist = fileURLToPath(new URL('../../dist', import.meta.url))
export const supervisorProgram = join(dist, 'supervisor/main.js')
export const sh = (script: string) => ['sh', '-c', script]

/** Names that a shell, `env` or an engine could take for something else. */
export const oddVariables = {
  'discovery.type': 'single-node',
  '-i': '$HOME `id` \\c',
  '#hash': ' a "b" ',
  'two words': 'a\nb',
  '$(id);\'"\\': '',
  '1st': '#',
  größe: 'é',
}

/** Reads what `env -0` printed. */
export const parseEnv = (text: string) =>
  Object.fromEntries(
    Buffer.from(text, 'latin1')
      .toString()
      .split('\0')
      .flatMap((entry) => (entry ? [entry.split(/=(.*)/s).slice(0, 2)] : [])),
  )

export async function until(condition: () => unknown) {
  const giveUpAtMs = performance.now() + 60_000
  while (!(await condition())) {
    if (performance.now() > giveUpAtMs) throw new Error(`never came true: ${condition}`)
    await delay(5)
  }
}

/** The processes whose file holds the text. A zombie has only a `status`. */
export function processesWith(file: 'cmdline' | 'environ' | 'status', text: string) {
  const pids = readdirSync('/proc').filter((name) => /^\d+$/.test(name))
  return pids.filter((pid) => readText(`/proc/${pid}/${file}`)?.includes(text)).map(Number)
}

export const isRunning = (pid: number) => Boolean(readText(`/proc/${pid}/cmdline`))

/** A state folder with a runtime on it. When the test ends, its supervisor and all that it runs are stopped. */
export function testNode({ nodeFile = {}, under = tmpdir(), name = 'state' } = {}) {
  const base = mkdtempSync(join(under, 'berth-test-'))
  const dir = join(base, name)
  mkdirSync(join(dir, 'supervisor'), { recursive: true, mode: 0o700 })
  for (let path = dir; path.startsWith(base); path = join(path, '..')) chmodSync(path, 0o711)
  const errors: string[] = []
  const warnings: string[] = []
  const diagnostics = {
    debug() {},
    info() {},
    warn: (_: object, message: string) => void warnings.push(message),
    error: (fields: object, message: string) => void errors.push(`${message} ${JSON.stringify(fields)}`),
  }
  const connect = () =>
    new SupervisedRuntime({ dir, nodeFile: nodeFileSchema.parse(nodeFile), hookDir: base, diagnostics })
  // A child has its parent's command line between fork and exec.
  const supervisors = () => {
    const pids = processesWith('cmdline', `${supervisorProgram}\0${dir}\0`)
    return pids.filter(
      (pid) => !pids.includes(Number(/PPid:\s*(\d+)/.exec(readText(`/proc/${pid}/status`) ?? '')?.[1])),
    )
  }

  const node = {
    base,
    dir,
    errors,
    warnings,
    connect,
    supervisors,
    runtime: connect(),
    children: () => processesWith('status', `\nPPid:\t${supervisors()[0]}\n`),
    restart() {
      node.runtime.close()
      node.runtime = connect()
      return node.runtime
    },
    signalSupervisor(signal: NodeJS.Signals) {
      const pids = supervisors()
      expect(pids).toHaveLength(1)
      process.kill(pids[0] as number, signal)
    },
    async output(id: string) {
      const text = { stdout: '', stderr: '' }
      for await (const { stream, bytes } of readOutput(dir, id)) text[stream] += Buffer.from(bytes).toString('latin1')
      return text
    },
    async run(launch: Launch) {
      await node.runtime.start(launch)
      return { exit: await node.runtime.wait(launch), ...(await node.output(launch.id)) }
    },
    /** Starts it, and resolves with its first lines once it has printed them. */
    async started(launch: Launch, lines = 1) {
      expect(await node.runtime.start(launch)).toBe(true)
      const printed = async () => (await node.output(launch.id)).stdout.split('\n').slice(0, -1)
      await until(async () => (await printed()).length >= lines)
      return printed()
    },
    record: (id: string) => JSON.parse(readFileSync(join(dir, 'supervisor/runs', id), 'utf8')),
    /** Starts the supervisor as on another kind of machine, which the script makes with mounts that only it sees. */
    async superviseAfter(script: string) {
      const argv = ['--mount', ...sh(`${script} && exec "$@"`), 'sh', process.execPath, supervisorProgram, dir]
      await once(spawn('unshare', argv, { stdio: ['ignore', 'pipe', 'inherit'] }).stdout, 'data')
      // It leaves if no daemon comes.
      await node.runtime.remove('nothing')
    },
  }
  onTestFinished(async () => {
    node.runtime.close()
    await until(() => {
      for (const pid of supervisors())
        for (const signal of ['SIGCONT', 'SIGTERM']) tryTo(() => process.kill(pid, signal))
      return supervisors().length === 0
    })
    const crash = readText(join(dir, 'supervisor/last-crash.txt'))
    rmSync(base, { recursive: true, force: true })
    expect(crash).toBeUndefined()
  })
  return node
}

export type TestNode = ReturnType<typeof testNode>

export function harnessOf(node: TestNode): RuntimeHarness {
  return {
    runtime: node.runtime,
    restart: node.restart,
    until,
    uptime: uptimeMs,
    argv: {
      exit: (code) => sh(`exit ${code}`),
      forever: ['sleep', '600'],
      ignoreTerm: sh('trap "" TERM; : >ignoring; sleep 600'),
      missing: ['no-such-program'],
    },
    isIgnoring: (id) => existsSync(join(node.runtime.workDir(id), 'ignoring')),
  }
}
