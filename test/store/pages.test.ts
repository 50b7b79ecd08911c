import { describe, expect, test } from 'vitest'
import { packBlock, unpackBlock } from '../../src/store/log-block.ts'
import { packHex, unpackHex } from '../../src/store/packing.ts'
import { plainFormat, type Store, storeFormat } from '../../src/store/store.ts'
import type { Scan } from '../../src/store/table.ts'
import { sha256 } from '../../src/util/hash.ts'
import { decodeTrusted } from '../../src/wire/codec.ts'
import { Dice } from '../sim/random.ts'
import type { ManualClock } from '../support/manual-clock.ts'
import { MemoryDisk, openStore } from '../support/store.ts'

const keyOf = (at: number) => sha256(Buffer.from(`${at}`)).slice(0, 32)
const sorted = (model: Map<string, string>) => [...model].sort(([a], [b]) => (a < b ? -1 : 1))

async function scan({ store, clock }: { store: Store; clock: ManualClock }, options?: Scan) {
  await clock.advance()
  return store.table<string>('status').scan(options)
}

/** Packs every loose row. `between` runs before each commit, and so after the scan. */
async function pack({ store, clock }: { store: Store; clock: ManualClock }, between: () => unknown = () => {}) {
  await clock.advance()
  const rows = await store.looseRows('status', 'status/', 100_000)
  for (let at = 0; at < rows.length; at += store.pack(rows.slice(at))) await between()
  await clock.advance()
}

describe('a table with packed rows', () => {
  test('reads as a plain map does, through changes, packing and a crash after any batch', async () => {
    const dice = new Dice(22)
    const opened = await openStore()
    const { store, clock, crash } = opened
    const table = store.table<string>('status')
    const model = new Map<string, string>()
    const change = (deleting: number) => {
      const key = keyOf(dice.int(0, 499))
      const value = dice.chance(deleting)
        ? undefined
        : `${keyOf(dice.int(0, 99))}${'x'.repeat(dice.pick([0, 900, 9000, 9000, 11_000]))}`
      store.commit((tx) => (value ? table.put(tx, key, value) : table.delete(tx, key)))
      if (value) model.set(key, value)
      else model.delete(key)
    }
    for (const deleting of [0, 0.5, 1]) {
      for (let count = 0; count < 900; count++) change(deleting)
      for (const limit of [1, 7, 400]) {
        const [prefix, after] = [dice.pick(['', 'a']), keyOf(limit)]
        const within = sorted(model).filter(([key]) => key.startsWith(prefix))
        expect(await scan(opened, { prefix, limit, reverse: true })).toEqual(within.reverse().slice(0, limit))
        expect(await scan(opened, { after, limit })).toEqual(
          sorted(model)
            .filter(([key]) => key > after)
            .slice(0, limit),
        )
      }
      await pack(opened, async () => {
        change(deleting)
        await clock.advance()
        if (dice.chance(0.02)) expect(await scan(await crash())).toEqual(sorted(model))
      })
      const keys = Array.from({ length: 500 }, (_, at) => keyOf(at))
      expect(keys.filter((key) => table.get(key) !== model.get(key))).toEqual([])
      expect(store.packedRows).toBeGreaterThan(model.size / 2)
    }
    store.commit((tx) => [...model.keys()].map((key) => table.delete(tx, key)))
    await pack(opened)
    expect([...opened.disk.rows.keys()].filter((key) => key.includes('status'))).toEqual(['page/status/root'])
  })

  async function packed() {
    const opened = await openStore()
    opened.store.commit((tx) => [1, 2, 3].map((at) => opened.store.table('status').put(tx, keyOf(at), 'value')))
    const format = () => decodeTrusted(opened.disk.get('meta/format') as Uint8Array)
    expect(format()).toBe(plainFormat)
    await pack(opened)
    return { ...opened, format }
  }

  test('is scanned whole while a row grows too large for its page', async () => {
    const opened = await packed()
    const { disk, store } = opened
    const range = disk.range.bind(disk)
    disk.range = async (asked) => {
      disk.range = range
      const rows = await range(asked)
      store.commit((tx) => store.table('status').put(tx, keyOf(1), 'x'.repeat(11_000)))
      await pack(opened)
      return rows
    }
    expect(await scan(opened)).toHaveLength(3)
  })

  test('makes earlier releases refuse the store, also after a restart', async () => {
    const { disk, format } = await packed()
    await openStore(disk)
    expect(format()).toBe(storeFormat)
  })

  test.for(['page/status/00000000000000', 'page/status/00000000000001'])('is damaged without %s', async (key) => {
    const { rows } = (await packed()).disk
    expect(rows.delete(key)).toBe(true)
    const opened = await openStore(new MemoryDisk(rows))
    expect(() => opened.store.table('status').get(keyOf(1))).toThrow(expect.objectContaining({ code: 'damaged' }))
    await expect(scan(opened)).rejects.toMatchObject({ code: 'damaged' })
  })
})

test('any bytes come back from packing as they were', () => {
  const odd = [
    '',
    '\xc1\xc1\x00\xc1\x0c',
    'a'.repeat(23),
    `${'0f'.repeat(33)}f\xc1`,
    `"${'QUJD'.repeat(21)}QR=="`,
    `"${'QUJD'.repeat(30)}""${'/+/+'.repeat(30)}"`,
    `{"v":1,"index":13,"prev":"${'0'.repeat(64)}"}`,
    '\xff\xfe\x80',
  ].map((text) => Buffer.from(text, 'latin1'))
  expect(odd.map((bytes) => unpackHex(packHex(bytes)))).toEqual(odd)
  expect(unpackBlock(packBlock(7, odd)).lines).toEqual(odd)
})
