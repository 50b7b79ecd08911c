import { existsSync, mkdtempSync, readFileSync, readlinkSync, rmSync } from 'node:fs'
import { type FileHandle, open } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import type { BerthClient } from '../../src/api/client.ts'
import { copyAll, describeCopies } from '../../src/cli/copy/all.ts'

// A real mesh gives these answers only for the few seconds after an owner has gone.

const counts = { wanted: 0, healthy: 0, updated: 0, succeeded: 0, failed: 0 }
const away = { type: 'Progressing', status: 'Unknown', reason: 'OwnerAway', message: 'its owner is away' }

test.each([
  [1, [], { succeeded: 1 }, ''],
  [0, [away], {}, ', but there may be more: its owner is away'],
  [0, [], { succeeded: 1 }, ', but there may be more: its owner n2 has yet to act on generation 1'],
  [1, [], { succeeded: 2 }, ', but there may be more: no peer has listed all that have ended'],
])(
  'the one slot that is listed is all only if the status says so (%#)',
  async (observedGeneration, conditions, slots, doubt) => {
    const dest = mkdtempSync(join(tmpdir(), 'berth-test-'))
    onTestFinished(() => rmSync(dest, { recursive: true }))
    const status = { observedGeneration, conditions, slots: { ...counts, ...slots } }
    const client = {
      call: async (route: string) =>
        route === 'GET /v1/instances'
          ? [{ id: 'a', slot: 0, nodeId: 'n1', state: 'exited' }]
          : { generation: 1, owner: 'n2', spec: { kind: 'job' }, status },
      async *lines() {
        yield { type: 'begin', isFolder: true }
      },
    } as unknown as BerthClient
    const copies = await copyAll(client, { name: 's', path: 'out', dest, signal: new AbortController().signal })
    expect(describeCopies(copies)).toEqual({
      text: `1 of ${copies.total} slot${copies.total > 1 ? 's' : ''} copied${doubt}`,
      isWhole: !doubt,
    })
  },
)

describe('a copy of a slot that has ended', () => {
  const status = { observedGeneration: 1, conditions: [], slots: { ...counts, succeeded: 1 } }
  const client = {
    call: async (route: string) =>
      route === 'GET /v1/instances'
        ? [{ id: 'a', slot: 0, nodeId: 'n1', state: 'exited' }]
        : { generation: 1, spec: { kind: 'job' }, status },
    async *lines() {
      yield { type: 'begin', isFolder: true }
      yield { type: 'entry', entry: { type: 'link', path: 'broken', target: 'nothing' } }
      yield { type: 'entry', entry: { type: 'folder', path: 'sub' } }
      yield { type: 'entry', entry: { type: 'file', path: 'sub/result', sizeBytes: 2, executable: false } }
      yield { type: 'data', data: btoa('ok') }
    },
  } as unknown as BerthClient

  /** `onSync` is given the path of each file and folder that is synced, and may throw in place of the disk. */
  async function destination(onSync: (path: string) => void) {
    const dest = mkdtempSync(join(tmpdir(), 'berth-test-'))
    const handle = await open(dest)
    await handle.close()
    const spy = vi.spyOn(Object.getPrototypeOf(handle), 'sync').mockImplementation(async function (this: FileHandle) {
      onSync(readlinkSync(`/proc/self/fd/${this.fd}`))
    })
    onTestFinished(() => {
      spy.mockRestore()
      rmSync(dest, { recursive: true })
    })
    const request = { name: 's', path: 'out', dest, signal: new AbortController().signal }
    const journal = join(dest, '.berth-cp/journal')
    return {
      dest,
      copy: async () => (await copyAll(client, request)).slots.map(({ state }) => state),
      isMarkedDone: () => existsSync(journal) && readFileSync(journal, 'utf8').includes('"final":true'),
    }
  }

  test('is synced, with its name, before it is marked done', async () => {
    const early: string[] = []
    const { dest, copy, isMarkedDone } = await destination((path) => isMarkedDone() || early.push(path))
    expect(await copy()).toEqual(['copied'])
    expect(isMarkedDone()).toBe(true)
    const names = early.map((path) => path.replace(/.*\/new/, 'out').replace(dest, 'DEST'))
    expect(names).toEqual(expect.arrayContaining(['out', 'out/sub', 'out/sub/result', 'DEST/0']))
  })

  test.each([
    ['EIO', 'failed', 'copied'],
    ['EINVAL', 'copied', 'kept'],
  ])('whose sync gives %s is %s, and the next time %s', async (code, first, second) => {
    let fails = true
    const { copy } = await destination((path) => {
      if (fails && path.endsWith('/sub')) throw Object.assign(new Error(code), { code })
    })
    expect(await copy()).toEqual([first])
    fails = false
    expect(await copy()).toEqual([second])
  })
})
