import type { HostOptions } from '../../host/host.ts'
import type { Supply } from '../../host/parts.ts'
import { signerOf } from '../../wire/seal.ts'
import { unpackArchive } from '../archive/unpack.ts'
import type { BerthNode } from '../node.ts'
import { ArchiveKeeper } from './archive-keeper.ts'
import { Archives } from './archives.ts'
import { Connections } from './connections.ts'
import { serveCopies } from './copy-server.ts'
import { serveOutput } from './output-server.ts'
import type { HostingParts, ServiceParts } from './parts.ts'
import { PortServer } from './port-server.ts'
import { serveUploads } from './uploads.ts'
import { serveVolumes } from './volumes.ts'

interface Started {
  archives: Archives
  supply: Supply
}

/** All that moves bytes between the mesh and this machine's files and sockets. */
export class Services {
  private begin: (started: Started) => void = () => {}
  /** A host takes up its instances while its node starts, a moment before there is a node to serve. */
  private readonly started: Promise<Started> = new Promise((resolve) => {
    this.begin = resolve
  })
  private readonly closers: (() => void)[] = []

  constructor(private readonly own: Pick<ServiceParts, 'dir' | 'runtime' | 'blobs'>) {}

  /** What the node's host gets from here. */
  hosting(): Required<Pick<HostOptions, 'files' | 'supplies'>> {
    const { blobs, runtime } = this.own
    return {
      files: {
        fetch: async (hash, signal, version) =>
          (await this.started).archives.fetch({ hash, version, origin: signerOf(version) }, signal),
        unpack: (hash, id) => unpackArchive(blobs.path(hash), runtime.workDir(id), runtime.workloadUser()),
      },
      supplies: [async (...given) => (await this.started).supply(...given)],
    }
  }

  /** Call it as soon as the node has started, before any request can come. */
  start(node: BerthNode): void {
    const parts = { ...this.own, node, env: node.env, mesh: node.mesh }
    const archives = new Archives(parts)
    this.closers.push(() => archives.close())
    new ArchiveKeeper(parts, archives)
    serveUploads(parts, archives)
    const supply = node.host ? this.serveHost({ ...parts, host: node.host }) : async () => ({})
    this.begin({ archives, supply })
  }

  close(): void {
    for (const close of this.closers.splice(0)) close()
  }

  private serveHost(parts: HostingParts): Supply {
    serveOutput(parts)
    serveCopies(parts)
    new PortServer(parts)
    const volumesReady = serveVolumes(parts)
    const connections = new Connections(parts)
    this.closers.push(() => connections.close())
    return (...given) => volumesReady(...given).then(() => connections.supply(...given))
  }
}
