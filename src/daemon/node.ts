import { Controller } from '../controller/controller.ts'
import { serveQueries } from '../controller/requests/answering.ts'
import { Authoring } from '../controller/requests/authoring.ts'
import { Changes } from '../controller/requests/changes.ts'
import { Maintenance } from '../controller/requests/maintenance.ts'
import { Reading } from '../controller/requests/reading.ts'
import { SecretRequests } from '../controller/requests/secrets.ts'
import { instanceView } from '../controller/requests/views.ts'
import { Host, type HostOptions } from '../host/host.ts'
import { reportOf } from '../host/instance.ts'
import { Mesh, type MeshOptions } from '../mesh/mesh.ts'
import type { Environment } from '../model/environment.ts'
import { isHost } from '../model/node.ts'
import type { InstanceView } from '../model/views.ts'
import type { Disk } from '../store/disk.ts'
import { Store } from '../store/store.ts'

export interface NodeOptions extends Omit<MeshOptions, 'store'> {
  disk: Disk
  /** Called only on a peer or a worker. */
  hosting(mesh: Mesh): HostOptions
}

/** All of a node's logic, on whichever adapters it is given. It stops when its clock and adapters do. */
export class BerthNode {
  readonly authoring: Authoring
  readonly reading: Reading
  readonly changes: Changes
  readonly maintenance: Maintenance
  readonly secrets: SecretRequests

  static async start(env: Environment, options: NodeOptions): Promise<BerthNode> {
    const mesh = await Mesh.open(env, { ...options, store: new Store(options.disk, env.clock) })
    const controller = mesh.self.role === 'peer' ? await Controller.open(env, mesh) : undefined
    const host = isHost(mesh.self) ? await Host.open(env, mesh, options.hosting(mesh)) : undefined
    host?.start()
    mesh.start()
    controller?.start()
    if (controller) serveQueries(controller)
    return new BerthNode(env, mesh, host, controller)
  }

  private constructor(
    readonly env: Environment,
    readonly mesh: Mesh,
    readonly host: Host | undefined,
    readonly controller: Controller | undefined,
  ) {
    this.authoring = new Authoring(env, mesh)
    this.reading = new Reading(env, mesh, this.authoring)
    this.changes = new Changes(mesh, this.authoring, this.reading)
    this.maintenance = new Maintenance(mesh, this.authoring, this.reading)
    this.secrets = new SecretRequests(env, mesh, this.authoring)
  }

  /** A worker knows only what it runs. */
  async instances(name?: string): Promise<InstanceView[]> {
    const { mesh, host } = this
    if (mesh.self.role !== 'worker' || !host) return this.reading.instances(name)
    const own = host.instances.all().filter(({ workload }) => name === undefined || workload === name)
    return own.map((instance) =>
      instanceView(
        mesh,
        { ...instance, node: mesh.id, slotLabel: instance.slotLabel ?? instance.slot },
        reportOf(instance),
        true,
      ),
    )
  }
}
