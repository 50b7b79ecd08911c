import * as z from 'zod'
import { exportMeshVolume, importMeshVolume, moveMeshVolume } from '../../dataplane/volumes/client.ts'
import {
  cancelledMoveSchema,
  volumeDeletionSchema,
  volumeExportEventSchema,
  volumeImportSchema,
  volumeListSchema,
  volumeMoveEventSchema,
} from '../../model/transfers.ts'
import { VolumeMover } from '../../requests/volumes/move.ts'
import { flag, named } from '../fields.ts'
import { linesRoute, route } from '../route.ts'

const node = z.string().max(128)

export const volumeRoutes = [
  route({
    method: 'GET',
    path: '/v1/volumes',
    summary: 'List the volumes of every host',
    changes: false,
    access: 'view-mesh',
    answer: volumeListSchema,
    handle: ({ dataplane }) => dataplane.volumes(),
  }),
  route({
    method: 'DELETE',
    path: '/v1/volumes/:name',
    summary: 'Delete a volume that is not in use',
    changes: true,
    access: 'operate',
    params: named,
    query: z.object({ node: node.optional() }),
    answer: volumeDeletionSchema,
    handle: ({ dataplane, params, query, user }) => dataplane.deleteVolume({ ...params, ...query, user }),
  }),
  linesRoute({
    method: 'POST',
    path: '/v1/volumes/:name/move',
    summary: 'Move a volume and its workloads to another host, or go on with that. It stops when it is no longer read',
    changes: true,
    access: 'operate',
    params: named,
    query: z.object({ to: node, from: node.optional(), dryRun: flag.optional() }),
    line: volumeMoveEventSchema,
    handle: ({ dataplane, params, query, user, signal }) =>
      moveMeshVolume(dataplane.volumeParts, { ...params, ...query, user }, signal),
  }),
  route({
    method: 'DELETE',
    path: '/v1/volumes/:name/move',
    summary: 'Cancel a move whose source has not given the volume up',
    changes: true,
    access: 'operate',
    params: named,
    query: z.object({ from: node.optional() }),
    answer: cancelledMoveSchema,
    handle: ({ dataplane, params, query, user }) =>
      new VolumeMover(dataplane.volumeParts, user).cancel({ ...params, ...query }),
  }),
  linesRoute({
    method: 'GET',
    path: '/v1/volumes/:name/archive',
    summary: 'Read a volume as a tar archive',
    changes: false,
    access: 'operate',
    params: named,
    query: z.object({ node: node.optional() }),
    line: volumeExportEventSchema,
    handle: ({ dataplane, params, query, user, signal }) =>
      exportMeshVolume(dataplane.volumeParts, { ...params, ...query, user }, signal),
  }),
  route({
    method: 'PUT',
    path: '/v1/volumes/:name/archive',
    summary: 'Make a volume from a tar archive, whole or not at all',
    changes: true,
    access: 'operate',
    params: named,
    query: z.object({ node: node.optional(), replace: flag.optional() }),
    // The host's disk is the limit.
    upload: { type: 'application/x-tar', maxBytes: Number.MAX_SAFE_INTEGER },
    answer: volumeImportSchema,
    handle: ({ dataplane, params, query, user, bytes }) =>
      importMeshVolume(dataplane.volumeParts, { ...params, ...query, user }, bytes),
  }),
]
