import { z } from 'zod'
import type { Daemon } from '../../daemon/daemon.ts'
import { openLogs } from '../../daemon/services/logs.ts'
import type { ServiceParts } from '../../daemon/services/parts.ts'
import { upload } from '../../daemon/services/uploads.ts'
import { limits } from '../../model/limits.ts'
import { outputEventSchema, uploadEventSchema } from '../../model/transfers.ts'
import { flag, named, whole } from '../fields.ts'
import { linesRoute } from '../route.ts'

const slot = z.string().max(128).optional()

function partsOf({ dir, node, runtime, blobs }: Daemon): ServiceParts {
  return { dir, node, runtime, blobs, env: node.env, mesh: node.mesh }
}

export const transferRoutes = [
  linesRoute({
    method: 'GET',
    path: '/v1/workloads/:name/logs',
    summary: "Read the output of a workload's instances",
    changes: false,
    params: named,
    query: z.object({ follow: flag.optional(), tail: whole.optional(), slot }),
    line: outputEventSchema,
    handle: ({ daemon, params, query, user, signal }) =>
      openLogs(partsOf(daemon), { ...params, ...query, follow: query.follow ?? false, user }, signal),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/files',
    summary: 'Store a packed folder on a peer, for the "files" of a workload',
    changes: true,
    upload: { type: 'application/x-tar', maxBytes: limits.archiveBytes },
    line: uploadEventSchema,
    handle: ({ daemon, bytes, signal }) => upload(partsOf(daemon), bytes, signal),
  }),
]
