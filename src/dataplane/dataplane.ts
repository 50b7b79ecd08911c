import type { Quotas } from '../catalog/quotas.ts'
import type { VariableProvider } from '../host/assignment.ts'
import type { Host, HostOptions } from '../host/host.ts'
import type { IngressSettings } from '../model/ingress.ts'
import { timing } from '../model/limits.ts'
import { TimeSlicer } from '../util/time-slicer.ts'
import { signerOf } from '../wire/signing.ts'
import { unpackArchive } from './archive/unpack.ts'
import { ArchiveCollector, type ArchiveCollectorParts } from './archive-transfer/collector.ts'
import type { DownloadParts } from './archive-transfer/download.ts'
import { ArchiveFetcher } from './archive-transfer/fetcher.ts'
import { RecentUploads } from './archive-transfer/recent-uploads.ts'
import { type ArchiveReplicatorParts, replicateArchives } from './archive-transfer/replicator.ts'
import { type ArchiveServerParts, serveArchives } from './archive-transfer/server.ts'
import { serveUploads } from './archive-transfer/upload-server.ts'
import { DataplaneClient, type DataplaneClientParts } from './client.ts'
import { type CopyServerParts, serveCopies } from './copy/server.ts'
import { collectImages } from './images/collector.ts'
import { loadImage } from './images/load.ts'
import { Ingress, type IngressParts, removeIngress } from './ingress/ingress.ts'
import { type OutputServerParts, serveOutput } from './output/server.ts'
import { PortServer, type PortServerParts } from './ports/server.ts'
import { type UpstreamParts, Upstreams } from './ports/upstreams.ts'
import { type SessionServerParts, serveSessions } from './sessions/server.ts'
import { serveVolumes } from './volumes/server.ts'

type EveryNodeParts = DownloadParts &
  ArchiveServerParts &
  ArchiveReplicatorParts &
  ArchiveCollectorParts &
  DataplaneClientParts
type HostOnlyParts = OutputServerParts &
  CopyServerParts &
  PortServerParts &
  UpstreamParts &
  IngressParts &
  SessionServerParts
type AllParts = EveryNodeParts & Omit<HostOnlyParts, 'host'> & { ingressSettings?: IngressSettings }
export type DataplaneParts = Omit<AllParts, 'outputSlicer' | 'recentUploads'> & { quotas: Quotas }

/** All that moves bytes between the mesh and this machine's files and sockets. */
export class Dataplane {
  ingress: Ingress | undefined
  private ports: PortServer | undefined
  private readonly parts: AllParts
  private readonly archives: ArchiveFetcher
  private upstreams: Upstreams | undefined
  private volumesReady: VariableProvider | undefined

  /** The host needs these while its node starts, which is before a dataplane can be made, so they wait for it. */
  static forHost(
    started: Promise<Dataplane>,
  ): Required<Pick<HostOptions, 'files' | 'pushedImages' | 'variableProviders'>> {
    return {
      files: {
        fetch: async (hash, signal, version, onProgress) =>
          (await started).archives.fetch({ hash, version, origin: signerOf(version) }, signal, onProgress),
        unpack: async (hash, id) => {
          const { blobs, runtime } = (await started).parts
          return unpackArchive(blobs.open(hash), runtime.workDir(id), runtime.workloadUser())
        },
      },
      pushedImages: {
        load: async (...given) => {
          const { parts, archives } = await started
          return loadImage(parts, archives, ...given)
        },
      },
      variableProviders: [async (...given) => (await started).provideVariables(...given)],
    }
  }

  /** Make it as soon as the node has started, before any request can come. */
  constructor(given: DataplaneParts) {
    // One slicer for all output, so that many readers hold up the event loop no longer than one does.
    const parts = { ...given, outputSlicer: new TimeSlicer(given.env.clock), recentUploads: new RecentUploads(given) }
    this.parts = parts
    this.archives = new ArchiveFetcher(parts)
    serveArchives(parts, this.archives)
    replicateArchives(parts, this.archives)
    const collector = new ArchiveCollector(parts, this.archives)
    parts.recentUploads.expired.on(() => collector.sweepSoon())
    serveUploads(parts, this.archives)
    if (parts.host) this.serveHost(parts.host)
  }

  /** Each of the principal's requests takes the place of the node's own. */
  clientFor(
    requests: Pick<DataplaneClientParts, 'authorizer' | 'caller' | 'streams' | 'queries' | 'quotaRequests'>,
    isStopping: () => boolean,
  ): DataplaneClient {
    return new DataplaneClient({ ...this.parts, ...requests, isStopping })
  }

  /** Gives open requests a moment before the daemon stops. */
  async drain(): Promise<void> {
    await Promise.all([this.ingress?.drain(timing.callMs), this.ports?.drain(timing.callMs)])
  }

  close(): void {
    this.ingress?.close()
    this.archives.close()
    this.upstreams?.close()
  }

  private async provideVariables(...given: Parameters<VariableProvider>): ReturnType<VariableProvider> {
    await this.volumesReady?.(...given)
    return this.upstreams?.provideVariables(...given) ?? {}
  }

  private serveHost(host: Host): void {
    const parts = { ...this.parts, host }
    collectImages(parts)
    serveOutput(parts)
    serveCopies(parts)
    serveSessions(parts)
    this.ports = new PortServer(parts)
    if (parts.ingressSettings) this.ingress = new Ingress(parts, parts.ingressSettings)
    else removeIngress(parts)
    this.volumesReady = serveVolumes(parts, host, (hash, signal, version) =>
      this.archives.fetch({ hash, version, origin: signerOf(version) }, signal),
    )
    this.upstreams = new Upstreams(parts)
  }
}
