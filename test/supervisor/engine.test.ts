import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { checkRuntimes } from '../../src/cli/doctor/runtimes.ts'
import { systemRandom } from '../../src/daemon/adapters/system.ts'
import { watchEngine } from '../../src/daemon/engine-watch.ts'
import type { Abilities } from '../../src/host/runtime.ts'
import { nodeFileSchema } from '../../src/model/node-file.ts'
import { EngineFinder } from '../../src/supervisor/container/engine-finder.ts'
import { describeContainer } from '../../src/supervisor/container/flags.ts'
import { whatInterrupted } from '../../src/supervisor/container/interruption.ts'
import { mayRelabel } from '../../src/supervisor/container/selinux.ts'
import { Emitter } from '../../src/util/emitter.ts'
import { tempFolder } from '../adapters/folders.ts'
import { launchOf } from '../contract/runtime.ts'
import { ManualClock } from '../support/manual-clock.ts'
import { sh } from './node.ts'

test('an engine is a warning while it is installed and does not answer, also after it has answered', async () => {
  const tools = tempFolder()
  vi.stubEnv('PATH', tools)
  onTestFinished(() => void vi.unstubAllEnvs())
  const install = (script: string) => writeFileSync(join(tools, 'docker'), `#!/bin/sh\n${script}`, { mode: 0o755 })
  const finder = new EngineFinder(nodeFileSchema.parse({}))
  const down = 'echo "Cannot connect. Is it running?" >&2; exit 1'
  const warning = 'A container engine is installed but does not answer: Cannot connect. Is it running?'
  expect(await finder.status()).toEqual({ answers: false })
  install(down)
  expect(await finder.status()).toEqual({ answers: false, warning })
  install('')
  expect(await finder.status()).toEqual({ answers: true })
  install(down)
  expect(await finder.status()).toEqual({ answers: false, warning })
  expect(checkRuntimes({ runtimes: ['process'], warnings: [warning] }, () => true)).toContainEqual(
    expect.objectContaining({ status: 'warn', message: warning }),
  )
})

test('an idle node seldom asks its engine, sweeps once it answers, and publishes only changes', async () => {
  const clock = new ManualClock()
  const diagnostics = { debug() {}, info() {}, warn() {}, error() {} }
  const engine = { up: false, asked: 0, swept: 0 }
  const abilities = (): Abilities =>
    engine.up ? { runtimes: ['container'], warnings: [] } : { runtimes: [], warnings: [`down at ${clock.now()}`] }
  const runtime = {
    engineDoubted: new Emitter(),
    abilities: async () => {
      engine.asked++
      return abilities()
    },
    removeStrayContainers: async () => void engine.swept++,
  }
  const published: string[][] = []
  watchEngine({ clock, random: systemRandom, diagnostics }, runtime, abilities(), (now) => published.push(now.runtimes))
  const pass = async (seconds: number) => {
    await clock.advance()
    for (let second = 0; second < seconds; second++) await clock.advance(1000)
  }
  // After 2, 6, 14, 30 and 62 s, and then each minute.
  await pass(600)
  expect(engine).toMatchObject({ asked: 13, swept: 0 })
  engine.up = true
  await pass(610)
  expect(engine).toMatchObject({ asked: 16, swept: 3 })
  engine.up = false
  runtime.engineDoubted.emit()
  await pass(0)
  expect(published).toEqual([['container'], []])
})

const die = '{"Action":"die"}'
const kill = (signal: number) => `{"Action":"kill","Actor":{"Attributes":{"signal":"${signal}"}}}`

test.each([
  { own: [die], others: 0, cause: undefined },
  { own: [kill(1), die], others: 0, cause: undefined },
  { own: [kill(15), die], others: 0, cause: 'the container engine stopped it' },
  { own: [], others: 3, cause: 'the container engine restarted' },
  { own: [], others: 256, cause: undefined },
])("Docker's events $own among $others others give the cause $cause", async ({ own, others, cause }) => {
  const script = `case "$*" in *--filter*) echo '${own.join('\n')}';; *) seq ${others};; esac`
  const state = { Status: 'exited', Running: false, Pid: 0, ExitCode: 0, OOMKilled: false }
  expect(await whatInterrupted({ argv: [...sh(script), 'sh'], env: {} }, 'name', state)).toBe(cause)
})

test('where SELinux enforces, folders are labelled, but none of the system', () => {
  const data = join(tempFolder(), 'data')
  mkdirSync(data)
  const setup = { hookDir: '/', hookHome: '/', allowedPaths: ['/'], engines: [], runFlags: [] }
  const mounts = [data, '/etc'].map((from, index) => ({ from, to: `/m${index}`, readOnly: true }))
  const launch = launchOf([], { image: 'a', volumes: { v: '/v' }, mounts })
  const flags = (selinux: boolean) =>
    describeContainer('/d', launch, setup, {}, selinux).args.filter((arg) => /^--(volume|mount)=/.test(arg))
  expect(flags(true)).toEqual([
    `--volume=/d/work/${launch.id}:/berth/work:Z`,
    '--volume=/d/volumes/v:/v:z',
    `--volume=${data}:/m0:ro,z`,
    '--mount=type=bind,source=/etc,target=/m1,readonly',
  ])
  expect(flags(false).join()).not.toContain('--volume')
  const kept = [
    '/',
    '/usr/share',
    '/lib64',
    '/var/log',
    '/home/ann',
    '/var/home/ann',
    '/home/ann/.ssh',
    '/srv',
    '/d/berth/store',
    '/d',
  ]
  const labelled = ['/srv/sets', '/var/srv/sets', '/home/ann/site', '/data', '/library']
  expect([...kept, ...labelled].filter((path) => mayRelabel(path, '/d/berth'))).toEqual(labelled)
})
