import * as z from 'zod'
import { openApiOf } from '../openapi.ts'
import { type JsonRoute, type Route, route } from '../route.ts'

const answer = z.record(z.string(), z.unknown())

/** It is given the list that it is part of. */
export function descriptionRoute(
  all: () => readonly Route[],
): JsonRoute<'GET', '/v1/openapi.json', undefined, undefined, undefined, typeof answer> {
  return route({
    method: 'GET',
    path: '/v1/openapi.json',
    summary: 'Describe this API',
    changes: false,
    answer,
    handle: () => openApiOf(all()),
  })
}
