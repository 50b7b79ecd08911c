import * as z from 'zod'
import { maxManifestBytes } from '../../dataplane/archive/manifest.ts'
import * as field from '../../model/fields.ts'
import { limits } from '../../model/limits.ts'
import {
  connectionEventSchema,
  copyEventSchema,
  forwardEventSchema,
  outputEventSchema,
  uploadEventSchema,
} from '../../model/transfers.ts'
import { flag, named, whole } from '../fields.ts'
import { linesRoute, route } from '../route.ts'
import { volumeRoutes } from './volumes.ts'

const hashed = z.object({ hash: field.archiveHash })
const slot = z.string().max(128).optional()

export const transferRoutes = [
  linesRoute({
    method: 'GET',
    path: '/v1/workloads/:name/logs',
    summary: "Read the output of a workload's instances",
    changes: false,
    access: 'view',
    params: named,
    query: z.object({
      follow: flag.optional(),
      tail: whole.optional(),
      starts: flag.optional().describe('Say where each tail begins, for a reader that may have to ask again'),
      slot,
      previous: flag.optional(),
    }),
    line: outputEventSchema,
    handle: ({ dataplane, params, query, user, signal }) =>
      dataplane.logs({ ...params, ...query, follow: query.follow ?? false, user }, signal),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/files',
    summary: 'Store a packed folder on a peer, for the "files" of a workload',
    changes: true,
    access: 'use',
    upload: { type: 'application/x-tar', maxBytes: limits.archiveBytes },
    line: uploadEventSchema,
    handle: ({ dataplane, bytes, signal }) => dataplane.upload(bytes, signal),
  }),
  route({
    method: 'POST',
    path: '/v1/files/:hash/missing',
    summary: 'Given the manifest of a packed folder, list the places in it of the chunks that must be sent',
    changes: true,
    access: 'use',
    params: hashed,
    upload: { type: 'application/octet-stream', maxBytes: maxManifestBytes },
    answer: z.object({ missing: z.array(field.count) }),
    handle: async ({ dataplane, params, bytes }) => ({ missing: await dataplane.missingChunks(params.hash, bytes) }),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/files/:hash',
    summary: 'Store a packed folder on a peer, given its manifest and the chunks that were missing',
    changes: true,
    access: 'use',
    params: hashed,
    upload: { type: 'application/octet-stream', maxBytes: limits.archiveBytes + 2 * maxManifestBytes },
    line: uploadEventSchema,
    handle: ({ dataplane, params, bytes, signal }) => dataplane.uploadChunks(params.hash, bytes, signal),
  }),
  linesRoute({
    method: 'GET',
    path: '/v1/workloads/:name/files',
    summary: "Read a file or a folder of an instance's working folder",
    changes: false,
    access: 'use',
    params: named,
    query: z.object({
      path: z.string().max(limits.archivePathBytes).default('.'),
      slot,
      instance: field.hex12.optional().describe('One of its instances, in place of the latest of a slot'),
    }),
    line: copyEventSchema,
    handle: ({ dataplane, params, query, user, signal }) => dataplane.copy({ ...params, ...query, user }, signal),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/workloads/:name/forward',
    summary: "Lead a port on the daemon's loopback address to a workload's port, until the answer is no longer read",
    changes: true,
    access: 'node',
    params: named,
    body: z.strictObject({ local: field.count.max(65_535), port: field.name }),
    line: forwardEventSchema,
    handle: ({ dataplane, params, body, user, signal }) => dataplane.forward({ ...params, ...body, user }, signal),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/workloads/:name/connections',
    summary: "Carry one TCP connection to a workload's port. The body is what is sent to it, while the answer is read",
    changes: true,
    access: 'use',
    params: named,
    query: z.object({
      port: field.name,
      session: field.hex12.optional().describe('A host logs the connections that have the same one once'),
    }),
    upload: { type: 'application/octet-stream', maxBytes: Number.MAX_SAFE_INTEGER },
    line: connectionEventSchema,
    handle: ({ dataplane, params, query, user, bytes, signal }) =>
      dataplane.connect({ ...params, ...query, user }, bytes, signal),
  }),
  ...volumeRoutes,
]
