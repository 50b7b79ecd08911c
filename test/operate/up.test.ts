import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { program, testCluster } from '../support/cluster.ts'
import { fakeSystemd } from '../support/systemd.ts'

function machine() {
  const cluster = testCluster()
  const at = (name: string) => join(cluster.dir, name)
  const run = fakeSystemd(cluster, cluster.dir)
  const config = cluster.file('node.yaml', 'allow: { runtimes: [process] }')
  const up = (flags: string[], hasSystemd = true) =>
    run([process.execPath, program, 'up', '--dir', at('n2'), ...flags], { hasSystemd })
  const files = () => readdirSync(at('units'), { recursive: true, withFileTypes: true }).filter((file) => file.isFile())
  return { cluster, at, up, files, flags: ['--name', 'n2', '--listen', '127.0.0.1:0', '--config', config] }
}

describe.skipIf(process.getuid?.() !== 0 && !process.env.CI)('berth up (needs root)', () => {
  test('joins, says what is next, and puts the service back whenever the daemon does not start', async () => {
    const { cluster, at, up, files, flags } = machine()
    const n1 = await cluster.add('n1')
    const expired = up([...flags, '--join', await n1.invite('worker', { ttl: '1ms' })])
    expect(expired).toMatchObject({ status: 1, stderr: expect.stringMatching(/did not start: .*expired.*as it was/) })
    expect([files(), existsSync(at('enabled'))]).toEqual([[], false])

    const { stdout, stderr } = await n1.cli('invite', '--role', 'worker')
    expect(stderr).toMatch(/apt install .*\n.*sudo berth up --join INVITE\n$/)
    const joined = up([...flags, '--join', stdout])
    expect(joined).toMatchObject({ status: 0, stdout: expect.stringMatching(/^n2 is up, as a worker of mesh \w+\n$/) })
    expect(joined.stderr).toContain(`sudo berth --dir '${at('n2')}' doctor`)
    expect(files().map(({ name }) => name)).toEqual(['berth.env', 'berth.service', 'berth.conf'])
    expect(existsSync(at('enabled'))).toBe(true)

    const read = () => ['units/berth.service', 'units/berth.env'].map((name) => readFileSync(at(name), 'utf8'))
    const [installed, pid] = [read(), readFileSync(at('pid'), 'utf8')]
    expect(JSON.parse(up(['--json']).stdout)).toMatchObject({ name: 'n2', role: 'worker' })
    expect(up(['--label', 'a=b'])).toMatchObject({ status: 1, stderr: expect.stringMatching(/--name n2.*--force/) })
    expect(readFileSync(at('pid'), 'utf8')).toBe(pid)

    cluster.file('override.conf', 'ExecStart=\nExecStart=/bin/other\n')
    const hidden = up([...flags, '--force'])
    expect(hidden).toMatchObject({ status: 1, stderr: expect.stringMatching(/drop-in overrides.*\/bin\/other/) })
    cluster.file('override.conf', '')
    expect(up(['--dir', at('n')])).toMatchObject({ status: 1, stderr: expect.stringContaining('--force') })

    const taken = up([...flags, '--listen', `127.0.0.1:${n1.port}`, '--force'])
    expect(taken).toMatchObject({ status: 1, stderr: expect.stringContaining(`${n1.port}`) })
    expect([read(), existsSync(at('pid'))]).toEqual([installed, true])
  })

  test('writes nothing where there is no systemd, or beside a daemon that was started by hand', async () => {
    const { cluster, up, files, flags } = machine()
    expect(up(flags, false)).toMatchObject({ status: 1, stderr: expect.stringContaining('does not run systemd') })
    await cluster.add('n2')
    expect(up(flags)).toMatchObject({ status: 1, stderr: expect.stringContaining('already runs') })
    expect(files()).toEqual([])
  })
})
