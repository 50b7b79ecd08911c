import { createHash } from 'node:crypto'
import fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { diskContract } from '../contract/disk.ts'
import { MemoryDisk, openStore } from '../support/store.ts'

diskContract("the tests' memory disk", () => {
  const disk = new MemoryDisk()
  return {
    disk,
    until: (condition) => vi.waitUntil(condition, { interval: 1, timeout: 60_000 }),
    reopen: () => new MemoryDisk(new Map(disk.rows)),
  }
})

const steps = ['commit', 'commit', 'abandon', 'tick', 'stall', 'release', 'fail-before', 'fail-after', 'mend'] as const

test('after a power cut at any moment the state is that of a whole chain, which holds all that was synced', async () => {
  const history = fc.array(fc.constantFrom(...steps), { maxLength: 40, size: 'max' })
  const property = fc.asyncProperty(history, async (steps) => {
    const { store, table, disk, clock, crash } = await openStore()
    let [committed, promised] = [0, 0]
    let release: (() => void) | undefined
    const commit = (abandon: boolean) =>
      store.commit((tx) => {
        tx.log({ type: 'decision.made', count: committed + 1 })
        table.put(tx, 'count', committed + 1)
        if (abandon) throw new Error('abandoned')
        return ++committed
      })
    for (const step of steps) {
      if (step === 'commit' && !store.failure) {
        const count = commit(false)
        void store.durable().then(() => {
          promised = Math.max(promised, count)
        })
      }
      if (step === 'abandon') expect(() => commit(true)).toThrow()
      if (step === 'tick') await clock.advance(1000)
      if (step === 'stall') release ??= disk.stall()
      if (step === 'release') release = void release?.()
      if (step === 'fail-before' || step === 'fail-after') disk.fault = step
      if (step === 'mend') disk.fault = undefined
      expect(table.get('count') ?? 0).toBe(committed)
    }

    const owed = Math.max(promised, (store.log.synced?.index ?? -1) + 1)
    const after = await crash()
    const count = after.table.get('count') ?? 0
    expect(count).toBeGreaterThanOrEqual(owed)
    after.store.commit((tx) => tx.log({ type: 'decision.made', count: count + 1 }))
    await clock.advance()
    const lines = await after.store.log.lines(0, 100)
    expect(lines).toHaveLength(count + 1)
    let prev = '0'.repeat(64)
    for (const [index, line] of lines.entries()) {
      expect(JSON.parse(Buffer.from(line).toString())).toMatchObject({ index, prev, count: index + 1 })
      prev = createHash('sha256').update(Buffer.of(0)).update(line).digest('hex')
    }
    expect(after.store.log.synced).toEqual({ index: count, hash: prev, run: prev.slice(0, 16) })
  })
  await fc.assert(property, { seed: 7420, numRuns: 400 })
})
