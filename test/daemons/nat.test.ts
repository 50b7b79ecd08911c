import { beforeAll, describe, expect, test } from 'vitest'
import type { TestNode } from '../support/cluster.ts'
import { lacksNamespaces, networkedCluster } from '../support/networked.ts'

describe.skipIf(lacksNamespaces)(
  'one public peer, and the rest behind NATs (needs root, iproute2 and nftables)',
  () => {
    const cluster = networkedCluster()
    let hub: TestNode
    let home: TestNode
    let shop: TestNode
    let laptop: TestNode
    let auditor: TestNode

    beforeAll(async () => {
      hub = await cluster.add('hub')
      ;[home, shop, laptop, auditor] = await Promise.all([
        // These two have the same private address and port, so each finds itself where the other should be.
        cluster.add('home', { role: 'peer', behind: '192.168.1' }),
        cluster.add('shop', { role: 'worker', behind: '192.168.1' }),
        cluster.add('laptop', { role: 'client', behind: '192.168.2' }),
        cluster.add('auditor', { role: 'auditor', behind: '192.168.3' }),
      ])
    })

    test('one invite is all that each role needs, and those that cannot dial each other use a relay', async () => {
      for (const node of [shop, laptop, auditor]) {
        await cluster.eventually(async () => {
          expect([(await node.sees(hub))?.link, (await node.sees(home))?.link]).toEqual(['direct', 'relayed'])
        })
      }
    })

    test("a client runs a job on a worker, and gets the job's output and exit code", async () => {
      const ran = await laptop.cli('run', '--selector', 'name=shop', '--', 'sh', '-c', 'echo "on $BERTH_NODE"; exit 7')
      expect(ran).toMatchObject({ status: 7, stdout: 'on shop\n' })
    })

    test('a peer owns a workload on a worker that it cannot dial', async () => {
      await home.apply({ name: 'till', command: 'exec sleep 600', nodes: ['shop'] })
      await cluster.eventually(async () => expect((await laptop.condition('till', 'Ready'))?.status).toBe('True'))
      expect(await laptop.workload('till')).toMatchObject({ owner: 'home', epoch: 1 })
      expect(cluster.copies('till')).toEqual(['shop'])
    })
  },
)
