import { expect, test } from 'vitest'
import { ReloadableNodeFile } from '../../src/daemon/node-file-reload.ts'
import { nodeFileSchema } from '../../src/model/node-file.ts'

const retain = { log: '90d' }

test.each([
  [{}, {}, [], []],
  [{}, { retain }, ['retain'], []],
  [{ retain }, {}, ['retain'], []],
  [{}, { user: 'daemon' }, [], ['user']],
])('a reload from %j to %j changes %j, and needs a restart for %j', async (before, after, changed, needRestart) => {
  const file = new ReloadableNodeFile(nodeFileSchema.parse(before), async () => nodeFileSchema.parse(after))
  expect(await file.reload()).toEqual({ changed, needRestart })
})
