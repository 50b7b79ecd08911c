import { mkdirSync, readdirSync, readFileSync, readlinkSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { allLeaves } from '../../scripts/commands.mjs'
import { packaged } from '../../src/cli/service/packaged.ts'
import { testCluster } from '../support/cluster.ts'
import { deb, run, scratchFolder, tarball, version } from './support.ts'

const formats = [
  {
    name: '.deb',
    unpack: (into: string) => run('dpkg-deb', ['--extract', deb, into]),
    list: () => run('dpkg-deb', ['--contents', deb]),
    paths: { root: packaged.root, launcher: 'usr/bin/berth', share: 'usr/share', zsh: 'vendor-completions' },
  },
  {
    name: '.tar.gz',
    unpack: (into: string) => run('tar', ['-xzf', tarball, '-C', into]),
    list: () => run('tar', ['-tvzf', tarball]),
    paths: { root: 'berth', launcher: 'berth/bin/berth', share: 'berth/share', zsh: 'site-functions' },
  },
]

/** Fills a folder with links to the system's programs, but for Node.js and its tools. */
function linkSystemPrograms(folder: string) {
  mkdirSync(folder)
  for (const name of readdirSync('/usr/bin')) {
    if (!/^(node|nodejs|npm|npx|corepack|berth)$/.test(name)) symlinkSync(join('/usr/bin', name), join(folder, name))
  }
}

describe.each(formats)('the $name', ({ unpack, list, paths }) => {
  const [unpacked, home] = [scratchFolder('berth with spaces-'), scratchFolder()]
  const [root, share] = [join(unpacked, paths.root), join(unpacked, paths.share)]
  const env = { PATH: join(home, 'bin'), HOME: home }
  const berth = async (...args: string[]) => (await run('berth', args, { env, cwd: home })).stdout

  beforeAll(async () => {
    await unpack(unpacked)
    linkSystemPrograms(env.PATH)
    symlinkSync(join(unpacked, paths.launcher), join(env.PATH, 'berth'))
  })

  test('runs a job on a second node, through a link and with no Node.js on PATH', async () => {
    await expect(run('node', ['--version'], { env })).rejects.toMatchObject({ code: 'ENOENT' })
    expect(await berth('--version')).toBe(`${version}\n`)
    const cluster = testCluster()
    // The launcher takes the place of the test's own Node.js and program.
    const launch = { prefix: ['/bin/sh', '-c', 'shift 2 && exec berth "$@"', 'sh'], env }
    const n1 = await cluster.add('n1', launch)
    const invite = (await berth('invite', '--dir', n1.dir, '--role', 'worker')).trim()
    const n2 = await cluster.add('n2', { ...launch, invite })

    const job = ['sh', '-c', 'echo "ran on $BERTH_NODE"']
    expect(await berth('run', '--dir', n1.dir, '--selector', 'name=n2', '--', ...job)).toBe('ran on n2\n')
    for (const pid of [n1.pid, n2.pid, n2.supervisor()?.pid]) {
      expect(readlinkSync(`/proc/${pid}/exe`)).toBe(join(root, 'bin/node'))
    }
    // msgpackr would do without its native part, and say nothing.
    expect(readFileSync(`/proc/${n1.pid}/maps`, 'utf8')).toContain(join(root, 'node_modules/@msgpackr-extract'))
  })

  test("belongs to root, and is everyone's to read and nobody else's to change", async () => {
    const entries = (await list()).stdout.trim().split('\n')
    const kinds = new Set(entries.map((line) => line.split(/\s+/, 2).join(' ')))
    kinds.delete('lrwxrwxrwx root/root')
    expect([...kinds].sort()).toEqual(['-rw-r--r-- root/root', '-rwxr-xr-x root/root', 'drwxr-xr-x root/root'])
  })

  test('holds one native build of each library, and no sources', () => {
    const files = readdirSync(root, { recursive: true, encoding: 'utf8' })
    expect(files.filter((path) => path.endsWith('.node'))).toHaveLength(3)
    expect(files.filter((path) => /\.(ts|cc|h)$|musl/.test(path))).toEqual([])
    expect(files).toEqual(expect.arrayContaining(['schema/node.json', 'docs/install.md', 'dist/web/index.html']))
  })

  test('holds the licences of Berth, Node.js and the libraries', () => {
    expect(readFileSync(join(root, 'LICENSE'), 'utf8')).toContain('Apache License')
    expect(readFileSync(join(root, 'licences/node.txt'), 'utf8')).toMatch(/^Node\.js is licensed/)
    const libraries = readFileSync(join(root, 'licences/libraries.txt'), 'utf8')
    for (const notice of [
      '== libp2p ',
      '== classic-level ',
      '== msgpackr-extract ',
      '== preact ',
      '== libsodium',
      'LevelDB Authors',
    ]) {
      expect(libraries).toContain(notice)
    }
  })

  test('has a man page that gives every example as it is typed, with no warning', async () => {
    const page = join(share, 'man/man1/berth.1.gz')
    const { stdout, stderr } = await run('man', ['--warnings=w', '--local-file', page], {
      env: { ...env, LC_ALL: 'C.UTF-8', MANWIDTH: '80' },
    })
    expect(stderr).toBe('')
    for (const { path, examples } of await allLeaves()) {
      expect(stdout).toMatch(new RegExp(`^ {3}${path}( |$)`, 'm'))
      for (const example of examples) expect(stdout).toContain(example)
    }
  })

  test('has completions where each shell looks', async () => {
    const script = 'source "$0"; COMP_WORDS=(berth dae) COMP_CWORD=1; _berth; echo "$COMPREPLY"'
    const completed = await run('bash', ['-c', script, join(share, 'bash-completion/completions/berth')], { env })
    expect(completed.stdout).toBe('daemon\n')
    const read = (...path: string[]) => readFileSync(join(share, ...path), 'utf8')
    expect(read('fish/vendor_completions.d/berth.fish')).toBe(await berth('completion', 'fish'))
    expect(read('zsh', paths.zsh, '_berth')).toContain(`#compdef berth\n${await berth('completion', 'zsh')}`)
  })
})

test('the .tar.gz has the one folder berth', async () => {
  const paths = (await run('tar', ['-tzf', tarball])).stdout.trim().split('\n')
  expect(new Set(paths.map((path) => path.split('/')[0]))).toEqual(new Set(['berth']))
})
