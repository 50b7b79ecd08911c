import { beforeAll, describe, expect, test } from 'vitest'
import type { NodeUsage } from '../../src/model/usage.ts'
import { lacksPodman, usePodman } from '../supervisor/podman.ts'
import { sharedCluster, type TestNode } from '../support/cluster.ts'

const MiB = 2 ** 20
const spin = 'while :; do :; done'
/** The shell holds the 20 MB for as long as it lives. */
const hold = 'held=$(seq 2700000); touch held'

// n1 runs processes and containers. bare sees no cgroups.
describe.skipIf(lacksPodman)('top, as root', () => {
  const { image, settings } = usePodman()
  const cluster = sharedCluster()
  let n1: TestNode
  let bare: TestNode
  let team: TestNode
  const urls: Record<string, string> = {}
  const scrape = async (name: string) => (await fetch(urls[name])).text()
  const rows = (hosts: NodeUsage[]) => hosts.flatMap(({ instances }) => instances)

  beforeAll(async () => {
    const metrics = async (name: string) => {
      const address = `127.0.0.1:${await cluster.port()}`
      urls[name] = `http://${address}/metrics`
      return ['--metrics', address]
    }
    const config = { allow: { runtimes: ['process', 'container'] }, containers: settings() }
    n1 = await cluster.add('n1', { config, flags: await metrics('n1') })
    bare = await cluster.prepare('bare', { role: 'worker', flags: [...(await metrics('bare')), '--metrics-workloads'] })
    bare.launch.prefix = ['unshare', '--mount', 'sh', '-ec', 'umount -l /sys/fs/cgroup; exec "$@"', 'sh']
    ;[team] = await Promise.all([cluster.add('team', { role: 'client', scope: 'team-' }), bare.start()])
    const resources = { cpu: 0.1, memory: '256Mi' }
    await n1.apply({ name: 'team-busy', command: spin, resources, nodes: ['n1'] })
    await n1.apply({ name: 'free', command: `${hold}; sleep 600; :`, nodes: ['n1'] })
    await n1.apply({
      name: 'boxed',
      stopGrace: '100ms',
      image,
      command: ['sh', '-c', `(${spin}) & ${hold}; wait`],
      resources,
      nodes: ['n1'],
    })
    await n1.apply({ name: 'blind', command: 'sleep 600', resources, nodes: ['bare'] })
    await n1.apply({ name: 'nowhere', command: 'true', selector: 'no=where' })
    await cluster.until(async () => (await n1.instances()).filter(({ healthy }) => healthy).length === 4)
  })

  test('measures processes, with limits and without, and a container', async () => {
    await cluster.eventually(async () => {
      const hosts = await n1.json<NodeUsage[]>('top', '--node', 'n1')
      const [boxed, free, busy] = rows(hosts)
      // The kernel holds each of the two that spin to a tenth of a core.
      for (const { cpu } of [boxed, busy]) expect(cpu).toEqual({ used: expect.closeTo(100, -1.7), reserved: 100 })
      expect(free.cpu).toEqual({ used: 0, reserved: 0 })
      expect(free.memory.used).toBeGreaterThan(19 * MiB)
      expect(boxed.memory.used).toBeGreaterThan(2 * MiB)
      expect(busy.memory).toEqual({ used: expect.toSatisfy((used) => used > 0 && used < 8 * MiB), reserved: 256 * MiB })
      const [{ instanceCount, cpu, memory }] = hosts
      expect([instanceCount, cpu.reserved, memory.reserved]).toEqual([3, 200, 512 * MiB])
      expect(cpu.used).toBe(boxed.cpu.used + busy.cpu.used)
      expect(memory.machine).toBeGreaterThan(memory.used)
    })
  })

  test('says "unknown" and why where there is no cgroup, also on that worker itself', async () => {
    for (const asker of [n1, bare]) {
      const { stdout, stderr } = await asker.begin(['top', 'blind']).done
      expect(stdout).toMatch(/^bare +1 +unknown +0\.10 +\S+ +unknown +256Mi/m)
      expect(stdout).toMatch(/^blind +0 +bare +unknown +0\.10 +- +unknown +256Mi +-$/m)
      expect(stderr).toMatch(/^warning: unknown for blind\/0: no cgroup is delegated to its daemon\. [^\n]+\n$/)
    }
  })

  test('shows a scoped client its own instances, and a worker its own machine', async () => {
    const hosts = await team.json<NodeUsage[]>('top')
    expect(rows(hosts).map(({ workload }) => workload)).toEqual(['team-busy'])
    expect(JSON.stringify(hosts)).not.toMatch(/blind|boxed|free/)
    const ask = (node: TestNode, query: object) => node.client.call('GET /v1/usage', { query })
    await expect(ask(team, { workload: 'free' })).rejects.toMatchObject({ code: 'forbidden' })
    await expect(ask(bare, { nodes: 'n1' })).rejects.toMatchObject({ code: 'forbidden' })
    await expect(ask(n1, { nodes: 'team' })).rejects.toThrow('team is a client, and runs nothing')
    await expect(ask(n1, { workload: 'fre' })).rejects.toMatchObject({ code: 'not-found' })
  })

  test('the metrics have the totals, and name no workload unless they are told to', async () => {
    const page = await scrape('n1')
    expect(page).toMatch(/^berth_node_cpu_reserved_cores 0\.2$/m)
    expect(page).toContain('berth_degraded_workloads_by_reason{reason="NoMatch"} 1')
    expect(Number(/^berth_node_memory_used_bytes (\d+)$/m.exec(page)?.[1])).toBeGreaterThan(19 * MiB)
    expect(page).not.toMatch(/team-busy|boxed|nowhere|workload=/)
    await cluster.eventually(async () =>
      expect(await scrape('n1')).toMatch(/^berth_node_cpu_used_seconds_total 0?\.?0*[1-9]/m),
    )
  })

  test('the metrics leave out what is not measured', async () => {
    const page = await scrape('bare')
    expect(page).toMatch(/^berth_instance_cpu_reserved_cores\{workload="blind",slot="0",decision="\w+"\} 0\.1$/m)
    expect(page).toContain('berth_unmeasured_instances{resource="memory"} 1')
    expect(page).not.toMatch(/^berth_\w+_(cpu|memory)_used_/m)
  })
})
