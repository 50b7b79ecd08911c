import type { ImageUploadEvent } from '../model/image.ts'
import type { AttachOpening, ExecOpening, HostEvent } from '../model/session.ts'
import type {
  ConnectionEvent,
  CopyEvent,
  ForwardEvent,
  OutputEvent,
  UploadEvent,
  VolumeDeletion,
  VolumeList,
} from '../model/transfers.ts'
import { missingChunks, type UploadParts, upload, uploadChunks } from './archive-transfer/upload.ts'
import { type CopyParts, type CopyRequest, copyFromHost } from './copy/client.ts'
import { uploadImage } from './images/upload.ts'
import { type LogsParts, type LogsRequest, openLogs } from './output/logs.ts'
import { type ConnectionRequest, carryConnection } from './ports/connection.ts'
import { type ForwardParts, type ForwardRequest, forward } from './ports/forward.ts'
import { openAttachment, openExec, type SessionParts, type SessionRequest } from './sessions/client.ts'
import { deleteMeshVolume, listMeshVolumes, type VolumeTarget } from './volumes/client.ts'
import type { VolumeParts } from './volumes/server.ts'

export type DataplaneClientParts = UploadParts & LogsParts & CopyParts & ForwardParts & VolumeParts & SessionParts

/** The transfers that one principal can ask for. */
export class DataplaneClient {
  constructor(private readonly parts: DataplaneClientParts) {}

  logs(request: LogsRequest, disconnected: AbortSignal): Promise<AsyncIterable<OutputEvent>> {
    return openLogs(this.parts, request, disconnected)
  }

  copy(request: CopyRequest, disconnected: AbortSignal): Promise<AsyncIterable<CopyEvent>> {
    return copyFromHost(this.parts, request, disconnected)
  }

  exec(request: SessionRequest<ExecOpening>, disconnected: AbortSignal): Promise<AsyncIterable<HostEvent>> {
    return openExec(this.parts, request, disconnected)
  }

  attach(request: SessionRequest<AttachOpening>, disconnected: AbortSignal): Promise<AsyncIterable<HostEvent>> {
    return openAttachment(this.parts, request, disconnected)
  }

  upload(bytes: AsyncIterable<Uint8Array>, disconnected: AbortSignal): Promise<AsyncIterable<UploadEvent>> {
    return upload(this.parts, bytes, disconnected)
  }

  missingChunks(hash: string, manifest: AsyncIterable<Uint8Array>): Promise<number[]> {
    return missingChunks(this.parts, hash, manifest)
  }

  uploadChunks(
    hash: string,
    bytes: AsyncIterable<Uint8Array>,
    disconnected: AbortSignal,
  ): Promise<AsyncIterable<UploadEvent>> {
    return uploadChunks(this.parts, hash, bytes, disconnected)
  }

  uploadImage(bytes: AsyncIterable<Uint8Array>, disconnected: AbortSignal): Promise<AsyncIterable<ImageUploadEvent>> {
    return uploadImage(this.parts, bytes, disconnected)
  }

  forward(request: ForwardRequest, disconnected: AbortSignal): Promise<AsyncIterable<ForwardEvent>> {
    return forward(this.parts, request, disconnected)
  }

  connect(
    request: ConnectionRequest,
    bytes: AsyncIterable<Uint8Array>,
    disconnected: AbortSignal,
  ): Promise<AsyncIterable<ConnectionEvent>> {
    return carryConnection(this.parts, request, bytes, disconnected)
  }

  get volumeParts(): VolumeParts {
    return this.parts
  }

  volumes(): Promise<VolumeList> {
    return listMeshVolumes(this.parts)
  }

  deleteVolume(target: VolumeTarget): Promise<VolumeDeletion> {
    return deleteMeshVolume(this.parts, target)
  }
}
