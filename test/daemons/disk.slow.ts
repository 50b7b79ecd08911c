import { execFileSync } from 'node:child_process'
import { cpSync, readdirSync, readFileSync, rmSync, statfsSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { plainFormat, storeFormat } from '../../src/store/store.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'
import { Hardware, lacksCompiler } from '../support/hardware.ts'
import { SmallDisk } from '../support/small-disk.ts'
import type { Tally } from '../support/tally.ts'

const lacksRoot = process.getuid?.() !== 0 && !process.env.CI

/** What the node prints from now on. */
function listenTo(node: TestNode) {
  const seen = node.diagnostics().length
  return () => node.diagnostics().slice(seen)
}

describe.skipIf(lacksRoot || lacksCompiler)('a disk that goes wrong (needs root and gcc)', () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let n2: TestNode
  let disk: SmallDisk
  let hardware: Hardware
  let steady: Tally
  let metrics: string

  beforeAll(async () => {
    n1 = await cluster.add('n1')
    hardware = new Hardware(cluster.dir, 'n2')
    metrics = `127.0.0.1:${await cluster.port()}`
    n2 = await cluster.prepare('n2', { env: hardware.env, flags: ['--metrics', metrics] })
    disk = new SmallDisk(n2.dir, 16)
    cluster.closers.push(async () => {
      await n2.kill()
      disk.remove()
      return []
    })
    await n2.start()
    await cluster.linked(n1, n2)
    steady = cluster.tally()
    await n2.apply({ name: 'steady', command: steady.command('while :; do echo; sleep 0.1; done'), nodes: ['n2'] })
    await cluster.until(() => steady.starts().length > 0)
  })

  async function runJob(asker: TestNode, name: string, where: object) {
    const tally = cluster.tally()
    await asker.apply({ name, kind: 'job', command: tally.command('true'), ...where })
    await cluster.until(async () => (await asker.condition(name, 'Complete'))?.status === 'True', `${name} to succeed`)
    return tally.nodes()
  }

  async function expectRecovery(name: string) {
    await cluster.until(async () => (await n1.sees(n2))?.ready && (await n2.sees(n2))?.ready)
    expect(await runJob(n2, name, { nodes: ['n2'] })).toEqual(['n2'])
    expect([steady.nodes(), cluster.copies('steady')]).toEqual([['n2'], ['n2']])
  }

  // First, while the store has no compaction to make files for.
  test('with room in the store and none for a run costs a job no try: it starts elsewhere', async () => {
    const allowFiles = (count: number) => execFileSync('mount', ['-o', `remount,nr_inodes=${count}`, n2.dir])
    allowFiles(1000)
    const spare = (count: number) => join(n2.dir, `spare-${count}`)
    expect(() => Array.from({ length: 1000 }, (_, count) => writeFileSync(spare(count), ''))).toThrow('ENOSPC')
    expect(await runJob(n1, 'no-files', { prefer: 'name=n2' })).toEqual(['n1'])
    expect(await n1.decisions('no-files')).toMatchObject([
      { node: 'n2', state: 'refused', reason: expect.stringMatching(/DiskFailing.*no space left/) },
      { node: 'n1', state: 'ended', try: 1 },
    ])
    allowFiles(100_000)
    await expectRecovery('after-no-files')
  })

  test('when failing stops new work and says why, keeps what runs, and recovers by itself', async () => {
    const cause = /Input\/output error/
    const said = listenTo(n2)
    hardware.failSyncs(true)
    await expect(n2.apply({ name: 'first', command: 'true', replicas: 0 })).rejects.toThrow(cause)
    await expect(n2.apply({ name: 'refused', command: 'true' })).rejects.toMatchObject({
      code: 'disk-failing',
      message: expect.stringMatching(
        /Cannot use the store in .*n2\/store: .* Free some space there, or check the disk/,
      ),
    })
    await cluster.eventually(async () =>
      expect(await n1.sees(n2)).toMatchObject({ online: true, ready: false, reason: 'it cannot write to its disk' }),
    )
    expect(await runJob(n1, 'during-failing', { prefer: 'name=n2' })).toEqual(['n1'])
    expect(said()).toMatch(cause)

    hardware.failSyncs(false)
    await expectRecovery('after-failing')
    expect(said()).toContain('can write to its disk again')
    expect(await n1.workload('refused')).toBeUndefined()
  })

  /** A workload takes all the room, and goes on taking whatever is set free. Resolves once the node has noticed. */
  async function fillWith(name: string, kind: string) {
    await n2.apply({ name, kind, command: 'while :; do cat /dev/zero >>fill 2>&-; sleep 0.02; done', nodes: ['n2'] })
    await cluster.until(() => statfsSync(n2.dir).bfree === 0)
    // More than the rest of a page that the store already has.
    await pad(`${name}-pad`, 8192)
    await cluster.eventually(async () =>
      expect(await n1.sees(n2)).toMatchObject({ online: true, ready: false, reason: 'its disk is full' }),
    )
  }

  const pad = (name: string, bytes: number) =>
    n1.apply({ name, command: 'true', replicas: 0, env: { PAD: 'x'.repeat(bytes) } })

  async function metric(name: string) {
    const page = await (await fetch(`http://${metrics}/metrics`)).text()
    return Number(new RegExp(`^${name} (.*)`, 'm').exec(page)?.[1])
  }

  test('that a job has filled takes no new work, and a restart, cancel and delete work from the reserve', async () => {
    const [said, whole] = [listenTo(n2), await metric('berth_disk_reserve_bytes')]
    await fillWith('hog', 'job')
    const full = /the disk of .*n2\/store is full, so this node takes no new work. Delete or cancel/
    await expect(n2.apply({ name: 'refused', command: 'true' })).rejects.toThrow(full)
    expect(await runJob(n1, 'during-full', { prefer: 'name=n2' })).toEqual(['n1'])
    expect(said()).toMatch(full)

    await n2.restart()
    expect(await n2.cli('doctor')).toMatchObject({ status: 1, stdout: expect.stringMatching(full) })
    expect(await metric('berth_disk_writable')).toBe(0)
    expect(await metric('berth_disk_reserve_bytes')).toBeLessThan(whole)
    expect(cluster.copies('hog')).toEqual(['n2'])
    await n2.ok('cancel', 'hog')
    await cluster.until(() => cluster.copies('hog').length === 0)
    expect(statfsSync(n2.dir).bfree * 4096).toBeLessThan(2 ** 20)

    await n2.ok('delete', 'hog')
    await expectRecovery('after-full')
    expect([await metric('berth_disk_writable'), await metric('berth_disk_reserve_bytes')]).toEqual([1, whole])
    expect(said()).toContain('can write to its disk again')
    expect(await n2.ok('audit', 'verify')).toContain('OK')
  })

  test('that is full keeps half of its reserve from the mesh, and a delete on another node frees it', async () => {
    const whole = await metric('berth_disk_reserve_bytes')
    await fillWith('greedy', 'service')
    const count = Math.ceil(whole / 100_000)
    for (let at = 0; at < count; at++) await pad(`pad-${at}`, 100_000)
    await cluster.eventually(async () => expect((await n1.sees(n2))?.reason).toBe('it cannot write to its disk'))
    expect(await metric('berth_disk_reserve_bytes')).toBeGreaterThan(whole / 3)

    await n1.ok('delete', 'greedy')
    await expectRecovery('after-severe')
    await cluster.until(() => n2.workload(`pad-${count - 1}`))
    expect(cluster.copies('greedy')).toEqual([])
  })
})

describe("a founder's state folder", () => {
  const cluster = sharedCluster()
  let n1: TestNode
  let store: string
  const fileOf = (pattern: RegExp) => join(store, readdirSync(store).find((name) => pattern.test(name)) ?? '?')
  const contents = () =>
    readdirSync(n1.dir, { recursive: true, encoding: 'utf8' })
      .filter((name) => statSync(join(n1.dir, name)).isFile())
      .map((name) => [name, readFileSync(join(n1.dir, name), 'base64')])

  async function restore() {
    await n1.kill()
    rmSync(n1.dir, { recursive: true })
    cpSync(`${n1.dir}.sound`, n1.dir, { recursive: true })
  }

  beforeAll(async () => {
    n1 = await cluster.add('n1')
    store = join(n1.dir, 'store')
    await n1.apply({ name: 'web', command: 'true', replicas: 0 })
    await n1.stop()
    cpSync(n1.dir, `${n1.dir}.sound`, { recursive: true })
  })

  const newer = () => writeFileSync(join(n1.dir, 'format'), `${storeFormat + 1}\n`)

  test.each([
    ['of a newer format', newer, /is of format \d+, and this release reads up to \d+. Upgrade Berth/],
    ['whose store was deleted', () => rmSync(store, { recursive: true }), /is damaged: it is missing or empty/],
    ['whose *.log was deleted', () => rmSync(fileOf(/\.log$/)), /is damaged: its file NUMBER.log is missing/],
  ])('%s is refused, and not a byte of it changes', async (_what, damage, message) => {
    await restore()
    damage()
    const [before, said] = [contents(), listenTo(n1)]
    await expect(n1.start()).rejects.toThrow('did not start')
    expect([await n1.exited, said(), contents()]).toEqual([1, expect.stringMatching(message), before])
  })

  test('whose store has lost all its data is not made the start of a new mesh', async () => {
    await restore()
    truncateSync(fileOf(/\.log$/))
    const said = listenTo(n1)
    await expect(n1.start()).rejects.toThrow('did not start')
    expect(said()).toMatch(/is damaged: it is empty.*Run "berth node reset"/)
  })

  test('starts with the files that a power loss can leave empty', async () => {
    await restore()
    for (const name of ['format', 'port', 'key.new', 'store/LOCK', 'store/LOG']) writeFileSync(join(n1.dir, name), '')
    n1.launch.flags.push('--listen', '127.0.0.1:0')
    await n1.start()
    expect([(await n1.workload('web'))?.generation, await n1.stop()]).toEqual([1, 0])
    expect(readFileSync(join(n1.dir, 'format'), 'utf8')).toBe(`${plainFormat}\n`)
  })

  test('with a damaged record that is read later says so then, and takes no more work', async () => {
    await restore()
    await n1.start()
    // Text that does not compress, so that it can be found in the table, among entries that a start does not read.
    const mark = 'q7Zk3vXp9LmB2tYw8RjH5nCd4GsF6aUe'
    const long = [...'12345678'].map((digit) => digit.repeat(5000))
    for (const command of [...long, mark, ...long]) await n1.apply({ name: 'marked', command, replicas: 0 })
    await n1.restart()
    await n1.stop()
    for (const name of readdirSync(store).filter((name) => name.endsWith('.ldb'))) {
      const table = readFileSync(join(store, name), 'latin1')
      // It is also among the kept generations, which come before the log and which a start does check.
      const inLog = new RegExp(`(log/0.*?)${mark.slice(8, 24)}`, 's')
      writeFileSync(join(store, name), table.replace(inLog, `$1${'x'.repeat(16)}`), 'latin1')
    }
    await n1.start()
    const said = listenTo(n1)
    await expect(n1.log()).rejects.toThrow()
    const damaged = /is damaged: the record .*berth node reset/
    await cluster.eventually(() => expect(said()).toMatch(damaged))
    expect(await n1.sees(n1)).toMatchObject({ ready: false, reason: expect.stringMatching(damaged) })
    await expect(n1.apply({ name: 'more', command: 'true' })).rejects.toThrow(damaged)
  })
})
