import type { Host } from '../../host/host.ts'
import type { Mesh } from '../../mesh/mesh.ts'
import type { Environment } from '../../model/environment.ts'
import type { SupervisedRuntime } from '../../supervisor/client.ts'
import type { BlobStore } from '../archive/blob-store.ts'
import type { BerthNode } from '../node.ts'

/** What the services of every node share. */
export interface ServiceParts {
  env: Environment
  mesh: Mesh
  node: BerthNode
  /** The state folder. */
  dir: string
  runtime: SupervisedRuntime
  blobs: BlobStore
}

/** On a peer or a worker. */
export interface HostingParts extends ServiceParts {
  host: Host
}
