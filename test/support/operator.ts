import { chmodSync, mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { expect } from 'vitest'
import type { Condition } from '../../src/model/conditions.ts'
import type { InstanceView } from '../../src/model/views.ts'
import type { Cluster, TestNode } from './cluster.ts'

/** Under CI a test that needs root runs regardless, and fails. */
export const lacksRoot = !process.env.CI && process.getuid?.() !== 0

/** What an operator waits for, as seen from one node. */
export function operatorAt(cluster: Cluster, node: () => TestNode) {
  const reaches = (name: string, type: string, wanted: Partial<Condition> = { status: 'True' }) =>
    cluster.eventually(async () => {
      const workload = await node().workload(name)
      const condition = workload?.status.conditions.find((one) => one.type === type)
      expect(condition).toMatchObject({ observedGeneration: workload?.generation, ...wanted })
    })
  return {
    /** Waits for a condition of the present generation. */
    reaches,
    /** Waits until the workload's instances are exactly these, and resolves with them. */
    shows: (name: string, ...wanted: Partial<InstanceView>[]) =>
      cluster.until(async () => {
        const instances = await node().instances(name)
        expect(instances).toMatchObject(wanted)
        return instances as [InstanceView, ...InstanceView[]]
      }, `the instances of ${name}`),
    async removes(...names: string[]) {
      for (const name of names) await node().delete(name)
      const left = async () => (await node().workloads()).some(({ name }) => names.includes(name))
      await cluster.until(async () => !(await left()), `${names} to be gone`)
    },
  }
}

/** A folder that workloads may write to, whichever user they run as. */
export function openFolder(cluster: Cluster, name: string) {
  const path = join(cluster.dir, name)
  mkdirSync(path)
  chmodSync(path, 0o777)
  return path
}
