import { describe, expect, test } from 'vitest'
import type { Launch, Runtime } from '../../src/host/runtime.ts'
import { settle, type Until } from './settle.ts'

export interface RuntimeHarness {
  runtime: Runtime
  /** Lets go of the last runtime, and returns the one that a restarted daemon would have. */
  restart(): Runtime
  until: Until
  /** What `Clock.uptime` reads. */
  uptime(): number
  argv: {
    exit(code: number): string[]
    /** Runs until it is signalled. */
    forever: string[]
    /** Ends only by SIGKILL. */
    ignoreTerm: string[]
    missing: string[]
  }
  /** Whether a run of `argv.ignoreTerm` has got far enough to ignore SIGTERM. Without this it has at once. */
  isIgnoring?(id: string): boolean
  /** Added to every launch, such as an image. */
  defaults?: Partial<Launch>
  /** How far off a lease's deadline must be for a start or a renewal to come before it. */
  leaseMs?: number
}

let launches = 0

/** A launch with an id of its own. Its grace is longer than any test, so that a needless wait for it fails. */
export function launchOf(argv: string[] | undefined, changes: Partial<Launch> = {}): Launch {
  const id = changes.id ?? `run-${process.pid}-${launches++}`
  const rest = { ports: [], volumes: {}, mounts: [], devicePaths: [], hasFiles: false, stopGraceMs: 600_000 }
  return { id, attempt: 0, argv, ...rest, ...changes, env: { BERTH_DECISION: id, ...changes.env } }
}

/** What every `Runtime` must do. `create` is called inside each test, so it may use `onTestFinished`. */
export function runtimeContract(name: string, create: () => RuntimeHarness | Promise<RuntimeHarness>): void {
  async function setUp() {
    const harness = await create()
    const { argv, until, uptime, leaseMs = 1500 } = harness
    let { runtime } = harness
    const start = (run: Launch) => settle(until, runtime.start(run))
    const launch = (words: string[], changes?: Partial<Launch>) => launchOf(words, { ...harness.defaults, ...changes })
    return {
      argv,
      uptime,
      leaseMs,
      launch,
      start,
      runtime: () => runtime,
      settled: <T>(promise: Promise<T>) => settle(until, promise),
      wait: (run: Launch) => settle(until, runtime.wait(run)),
      stop: (run: Launch) => settle(until, runtime.stop(run)),
      passTo: (atMs: number) => until(() => uptime() >= atMs),
      lease: (inMs = leaseMs) => ({ termAtMs: uptime() + inMs, killAtMs: uptime() + inMs + 300 }),
      restart() {
        runtime = harness.restart()
      },
      async running(words: string[], changes?: Partial<Launch>) {
        const run = launch(words, changes)
        expect(await start(run)).toBe(true)
        if (words === argv.ignoreTerm) await until(() => harness.isIgnoring?.(run.id) ?? true)
        return run
      },
    }
  }

  describe(`${name} as a Runtime`, () => {
    test.each([0, 3, 125])('a run that exits with code %i says so, however often it is asked', async (code) => {
      const { argv, running, wait, stop } = await setUp()
      const run = await running(argv.exit(code))
      expect(await wait(run)).toEqual({ reason: 'Exited', code })
      await stop(run)
      expect(await wait(run)).toEqual({ reason: 'Exited', code })
    })

    test('an attempt starts once, and the next attempt is a run of its own', async () => {
      const { argv, running, start, wait } = await setUp()
      const run = await running(argv.exit(1))
      await wait(run)
      expect(await start({ ...run, argv: argv.exit(2) })).toBe(true)
      expect(await wait(run)).toMatchObject({ code: 1 })
      const next = await running(argv.exit(2), { id: run.id, attempt: 1 })
      expect(await wait(next)).toMatchObject({ code: 2 })
      expect(await wait(run)).toMatchObject({ code: 1 })
    })

    test('a missing program does not start, and gives 127', async () => {
      const { argv, launch, start, wait } = await setUp()
      const run = launch(argv.missing)
      expect(await start(run)).toBe(false)
      expect(await wait(run)).toMatchObject({ reason: 'StartFailed', code: 127, message: expect.any(String) })
      expect(await start(run)).toBe(false)
    })

    test.each(['wait', 'stop'] as const)('%s bars an attempt that was not started, across a restart', async (call) => {
      const world = await setUp()
      const run = world.launch(world.argv.exit(0))
      await world[call](run)
      world.restart()
      expect(await world.start(run)).toBe(false)
      expect(await world.wait(run)).toEqual({ reason: 'NeverStarted' })
    })

    test('stop ends a run without waiting out its grace', async () => {
      const { argv, running, wait, stop } = await setUp()
      const run = await running(argv.forever)
      await stop(run)
      expect(await wait(run)).toMatchObject({ reason: 'Stopped' })
    })

    test('a run that ignores SIGTERM is killed, but only after its grace', async () => {
      const { argv, running, wait, stop, uptime } = await setUp()
      const run = await running(argv.ignoreTerm, { stopGraceMs: 400 })
      const askedAtMs = uptime()
      await stop(run)
      expect(await wait(run)).toMatchObject({ reason: 'Stopped', code: 137 })
      expect(Math.round(uptime() - askedAtMs)).toBeGreaterThanOrEqual(400)
    })

    test('a restarted daemon finds a run alive, starts no second copy, and can stop it', async () => {
      const { argv, running, restart, start, wait, stop } = await setUp()
      const run = await running(argv.forever)
      restart()
      expect(await start({ ...run, argv: argv.exit(0) })).toBe(true)
      await stop(run)
      expect(await wait(run)).toMatchObject({ reason: 'Stopped' })
    })

    test('a restarted daemon gets an exit code that the last one never asked for', async () => {
      const { argv, running, restart, wait } = await setUp()
      const run = await running(argv.exit(7))
      restart()
      expect(await wait(run)).toEqual({ reason: 'Exited', code: 7 })
    })

    test('a timeout holds across a restart of the daemon', async () => {
      const { argv, running, restart, wait, uptime } = await setUp()
      const askedAtMs = uptime()
      const run = await running(argv.forever, { timeoutMs: 300, stopGraceMs: 300 })
      restart()
      expect(await wait(run)).toMatchObject({ reason: 'TimedOut' })
      expect(Math.round(uptime() - askedAtMs)).toBeGreaterThanOrEqual(300)
    })

    test('a start whose lease has run out does not run', async () => {
      const { argv, launch, lease, start, wait } = await setUp()
      const run = launch(argv.exit(0), { lease: lease(0) })
      expect(await start(run)).toBe(false)
      expect(await wait(run)).toMatchObject({ reason: 'Fenced' })
    })

    test('a lease that runs out kills a run at its deadline, whatever its grace', async () => {
      const { argv, running, lease, restart, wait, uptime } = await setUp()
      const deadline = lease()
      const run = await running(argv.ignoreTerm, { lease: deadline })
      restart()
      expect(await wait(run)).toMatchObject({ reason: 'Fenced', code: 137 })
      expect(Math.round(uptime())).toBeGreaterThanOrEqual(Math.floor(deadline.killAtMs))
    })

    test('a renewed run outlives its first deadline', async () => {
      const { argv, runtime, running, lease, passTo, wait, stop } = await setUp()
      const first = lease()
      const run = await running(argv.forever, { lease: first })
      runtime().renew(run, lease(600_000))
      await passTo(first.killAtMs + 200)
      await stop(run)
      expect(await wait(run)).toMatchObject({ reason: 'Stopped' })
    })

    test('a renewal does not save a run that was already signalled', async () => {
      const { argv, runtime, running, lease, leaseMs, passTo, wait } = await setUp()
      const { termAtMs } = lease()
      const run = await running(argv.ignoreTerm, { lease: { termAtMs, killAtMs: termAtMs + leaseMs } })
      await passTo(termAtMs + leaseMs / 2)
      runtime().renew(run, lease(600_000))
      expect(await wait(run)).toMatchObject({ reason: 'Fenced' })
    })

    test('remove forgets an id and its hooks, and may be repeated', async () => {
      const { argv, runtime, running, settled, wait } = await setUp()
      const run = await running(argv.exit(0))
      const hook = await running(argv.exit(0), { id: `${run.id}.after`, hook: true, image: undefined })
      for (const each of [run, hook]) await wait(each)
      await settled(runtime().remove(run.id))
      await settled(runtime().remove(run.id))
      for (const each of [run, hook]) expect(await wait(each)).toEqual({ reason: 'NeverStarted' })
    })

    test('a picked port is never one that is taken', async () => {
      const { runtime, settled } = await setUp()
      const taken = new Set<number>()
      for (let count = 0; count < 20; count++) taken.add(await settled(runtime().pickPort(taken)))
      expect(taken.size).toBe(20)
    })
  })
}
