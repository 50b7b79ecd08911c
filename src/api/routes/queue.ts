import * as z from 'zod'
import * as field from '../../model/fields.ts'
import { limits } from '../../model/limits.ts'
import { queueViewSchema } from '../../model/queue.ts'
import { whole, workloadNamed } from '../fields.ts'
import { route } from '../route.ts'

export const queueRoute = route({
  method: 'GET',
  path: '/v1/queue',
  summary: 'List the waiting jobs in their order, each with what it waits for',
  changes: false,
  access: 'view',
  query: z.strictObject({
    ...workloadNamed.shape,
    limit: whole.pipe(field.count.min(1).max(limits.queueListed)).optional(),
  }),
  answer: queueViewSchema,
  handle: ({ requests, query }) => requests.queue.list(query),
})
