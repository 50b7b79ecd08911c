import { expect, test } from 'vitest'
import { statusFor } from '../../src/api/errors.ts'
import { collect } from '../../src/requests/queries/listings.ts'
import type { ErrorCode } from '../../src/util/errors.ts'
import { offer } from '../../src/wire/replicating.ts'
import { mesh } from '../sim/stage.ts'
import { specOf } from '../sim/world.ts'
import { deepList } from './mutate.ts'

// Inputs that a quick run of the fuzzers is unlikely to meet.

const most = Number.MAX_SAFE_INTEGER

test.each([
  ['a spec that is no JSON', { spec: '{' }, {}],
  ['a spec that is deeper than any stack', { spec: `{"a":${deepList}}` }, {}],
  ['a time that no date has', {}, { time: 1e300 }],
  ['the last incarnation', {}, { incarnation: most }],
  ['the last generation', { generation: most, restarts: most }, {}],
])("a client's workload with %s spoils neither the listing nor its name", async (_, fields, originFields) => {
  const [s, n1, n2] = await mesh('peer', { role: 'client', scope: 'a-' })
  const { versions, mesh: client } = n2.berth
  const { version } = versions.draft(specOf({ name: 'a-web', replicas: 0 }), {})
  const origin = JSON.stringify({ ...JSON.parse(version.origin), ...originFields })
  const records = [client.messageSigner.sign('record', { kind: 'workload', ...version, ...fields, origin })]
  const { body } = await s.finish(client.caller.call(n1.identity.id, offer, { records }))
  const listing = JSON.stringify(await s.finish(n1.berth.listings.workloads().then(collect)))
  expect(listing.includes('a-web')).toBe(body.accepted[0])
  if (body.accepted[0]) await s.delete(n1, 'a-web', true)
  await s.deploy(n1, { name: 'a-web' })
  expect(s.running('a-web')).toEqual(['n1'])
})

test('a due time that no date has is not taken', async () => {
  const [s, n1, n2] = await mesh('peer', 'peer')
  const { messageSigner, caller } = n2.berth.mesh
  const records = [1e15 - 1, most].map((due) =>
    messageSigner.sign('record', { kind: 'dues', uid: 'a'.repeat(32), dues: [due], through: 0 }),
  )
  expect((await s.finish(caller.call(n1.identity.id, offer, { records }))).body.accepted).toEqual([true, false])
})

test("another node's refusal gets a status whatever its code", () => {
  expect(['constructor', '__proto__', 'busy'].map((code) => statusFor(code as ErrorCode))).toEqual([502, 502, 429])
})
