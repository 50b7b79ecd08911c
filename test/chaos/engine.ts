import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { listProcesses } from '../../src/supervisor/processes.ts'
import { readText } from '../../src/system/files.ts'
import { runTool } from '../../src/system/programs.ts'
import type { TestNode } from '../support/node.ts'
import { image, PodmanStore } from '../support/podman-store.ts'

/** One node's podman. Its image can run a `Tally`'s commands. */
export class Engine {
  readonly store = new PodmanStore()

  /** Returns the node file. `shared` is the folder from which workloads may mount. */
  open(nodeDir: string, shared: string) {
    // One build for all nodes, or each would have a digest of its own.
    const archive = join(shared, 'image.tar')
    if (!existsSync(archive)) {
      this.store.importImage('/usr/bin/flock')
      this.store.podman('save', '--quiet', `--output=${archive}`, image)
      this.store.podman('rmi', image)
    }
    this.store.podman('load', '--quiet', `--input=${archive}`)
    const { engine, runFlags } = this.store.settings()
    return {
      allow: { runtimes: ['process', 'container'], paths: [shared] },
      // `TestNode.processes` knows a node's copies in /proc by their HOME.
      containers: { engine, runFlags: [...runFlags, `--env=HOME=${nodeDir}/work/container`] },
    }
  }

  /** At rest each container is a running copy. `--external` adds those of which only the storage was made. */
  async checkContainers(node: TestNode) {
    const format = '--format={{.Pid}} {{.Names}} {{.State}} {{.ID}}'
    const listed = await runTool([...this.store.engine, 'ps', '--all', '--external', '--no-trunc', format])
    const containers = listed.split('\n').flatMap((line) => (line ? [line.split(' ')] : []))
    const copies = node.processes().map(({ pid }) => `${pid}`)
    const unknown = (await this.monitored()).filter((id) => !listed.includes(id))
    return containers
      .filter(([pid]) => !copies.includes(pid))
      .map(([, name, state]) => `${node.name} has left the container ${name} behind (${state})`)
      .concat(unknown.map((id) => `${node.name} has left the processes of a removed container behind: ${id}`))
  }

  /** The containers of this store that have a conmon, whether or not podman knows of them. */
  private async monitored() {
    const bundle = new RegExp(`\0-b\0${this.store.home}/root/vfs-containers/(\\w+)/`)
    return (await listProcesses()).flatMap(({ pid }) => bundle.exec(readText(`/proc/${pid}/cmdline`) ?? '')?.[1] ?? [])
  }
}
