import { expect, test } from 'vitest'
import { whyMayRun } from '../../src/cli/apply/old-copies.ts'

const view = { name: 'db', owner: 'n1', epoch: 1, generation: 2, status: { observedGeneration: 2, conditions: [] } }
const unanswered = { type: 'Progressing', status: 'Unknown', reason: 'OwnerSilent', message: 'n1 does not answer' }

/** A daemon to which the owner still looks online, and that lists no decision. */
const clientWith = (latest: object) => ({
  call: async (route: string) =>
    ({ 'GET /v1/nodes': [{ name: 'n1', role: 'peer', online: true }], 'GET /v1/decisions': [] })[route] ?? latest,
})

test('an empty list of decisions shows that all have stopped only if the owner still answers after it', async () => {
  expect(await whyMayRun(clientWith(view), view)).toBeUndefined()
  const silent = { ...view, status: { observedGeneration: 0, conditions: [unanswered] } }
  expect(await whyMayRun(clientWith(silent), view)).toBe('n1 does not answer')
})
