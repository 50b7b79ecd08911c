import { expect, test, vi } from 'vitest'
import type { BerthClient } from '../../src/api/client.ts'
import { note } from '../../src/cli/terminal.ts'
import { pushImages } from '../../src/cli/upload/images.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { BerthError } from '../../src/util/errors.ts'

vi.mock('../../src/cli/terminal.ts', async (original) => ({ ...(await original<object>()), note: vi.fn() }))
vi.mock('../../src/cli/upload/engines.ts', () => ({ localEngines: () => ['podman'] }))
vi.mock('../../src/supervisor/images/images.ts', () => ({ inspectImage: async () => ({}) }))

const [hash, other] = ['1', '2'].map((digit) => `sha256:${digit.repeat(64)}`)

test.each([
  [undefined, 'stored: 3 layers, 2.0 MiB in all'],
  [other, 'stored: 3 layers, 2.0 MiB in all'],
  [hash, 'unchanged'],
])('an image for a workload that has %s is %s', async (push, said) => {
  const client = {
    async call(route: string) {
      if (route === 'GET /v1/nodes') return []
      if (!push) throw new BerthError('not-found', 'there is no such workload')
      return { spec: { push } }
    },
    async *lines() {
      yield { type: 'stored', hash, layers: 3, sizeBytes: 2 ** 21 }
    },
  } as unknown as BerthClient
  const spec = parseSpec({ name: 'shop', image: 'localhost/shop', push: true })
  await pushImages(client, [spec], false)
  expect(spec.push).toBe(hash)
  expect(note).toHaveBeenLastCalledWith(`image localhost/shop ${said}, ${hash}`)
})
