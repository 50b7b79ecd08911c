import { execFileSync, spawnSync } from 'node:child_process'
import { copyFileSync, existsSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { removeGroups } from '../../src/supervisor/cgroups/groups.ts'

const busybox = '/bin/busybox'
const applets = ['sh', 'sleep', 'cat', 'env', 'head', 'tail', 'httpd', 'touch', 'seq', 'pwd', 'true', 'stat']

export const image = 'localhost/berth-test:1'

/** Under CI the tests run regardless, and fail. */
export const lacksPodman =
  !process.env.CI && (process.getuid?.() !== 0 || !existsSync(busybox) || spawnSync('podman', ['-v']).status !== 0)

/** Real podman with storage of its own, and no registry. */
export class PodmanStore {
  readonly home = mkdtempSync(join(tmpdir(), 'berth-podman-'))
  readonly engine = [
    ...['podman', '--root', join(this.home, 'root'), '--runroot', join(this.home, 'run')],
    ...['--tmpdir', join(this.home, 'tmp')],
    ...['--storage-driver=vfs', '--runtime=runc', '--cgroup-manager=cgroupfs', '--events-backend=none'],
  ]

  podman(...args: string[]) {
    return execFileSync('podman', [...this.engine.slice(1), ...args], { encoding: 'utf8', stdio: 'pipe' }).trim()
  }

  /** Makes `image` of busybox, and of these programs of the machine's with their libraries. */
  importImage(...programs: string[]) {
    const folder = join(this.home, 'image')
    const bin = join(folder, 'bin')
    mkdirSync(bin, { recursive: true })
    copyFileSync(busybox, join(bin, 'busybox'))
    for (const applet of applets) symlinkSync('busybox', join(bin, applet))
    for (const program of programs) {
      const libraries = execFileSync('ldd', [program], { encoding: 'utf8' }).match(/\/\S+/g) ?? []
      execFileSync('cp', ['--dereference', '--parents', program, ...libraries, folder])
    }
    execFileSync('tar', ['-C', folder, '-cf', `${folder}.tar`, '.'])
    this.podman('import', '--quiet', '--change', 'CMD ["sh", "-c", "echo default"]', `${folder}.tar`, image)
  }

  /** Another image, of the same files and those that `script` adds, with these lines of a Containerfile. */
  variant(name: string, script: string, ...changes: string[]) {
    const folder = join(this.home, name)
    execFileSync('cp', ['-a', join(this.home, 'image'), folder])
    execFileSync('sh', ['-ec', `${script}\ntar -cf ../${name}.tar .`], { cwd: folder })
    const flags = changes.map((change) => `--change=${change}`)
    this.podman('import', '--quiet', ...flags, `${folder}.tar`, `localhost/${name}:1`)
    return `localhost/${name}:1`
  }

  /** The node file's `containers`. slirp4netns publishes ports and leaves this machine's network as it is. */
  settings(network: 'none' | 'slirp4netns' = 'none') {
    return {
      engine: [...this.engine],
      runFlags: [
        `--network=${network}`,
        `--cgroup-parent=/${basename(this.home)}`,
        '--ulimit=nofile=1024:1024',
        '--ulimit=nproc=1024:1024',
      ],
    }
  }

  remove() {
    this.podman('rm', '--all', '--force', '--time=0')
    const hierarchies = ['', ...readdirSync('/sys/fs/cgroup').filter((name) => !name.includes('.'))]
    removeGroups(hierarchies.map((name) => join('/sys/fs/cgroup', name, basename(this.home))))
    rmSync(this.home, { recursive: true, force: true })
  }
}
