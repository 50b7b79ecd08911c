import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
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
