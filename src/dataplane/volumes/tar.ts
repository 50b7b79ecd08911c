import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { createInterface } from 'node:readline'
import { runOnVolumes, type VolumeTools } from '../../supervisor/volume-tools.ts'
import { brief } from '../../system/programs.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { write } from '../../wire/messages.ts'

// GNU tar reads and writes volumes. It walks by descriptor, keeps every name within the folder, and makes the links
// that could lead out of it last.

/** An SELinux label belongs to its machine. */
const attributes = ['user.*', 'security.capability', 'system.posix_acl_*'].map((name) => `--xattrs-include=${name}`)
const errorBytes = 8192
/** The end-of-archive blocks, and the most padding that can follow them. */
const trailerBytes = 1024 + 10_240

interface Tar {
  child: ChildProcessWithoutNullStreams
  /** What went wrong, once it has ended. A warning counts, since it means that something was left out. */
  fault: Promise<string | undefined>
  stop(): void
}

function startTar({ prefix, env }: VolumeTools, folder: string, args: string[]): Tar {
  const [program = '', ...rest] = [...prefix, 'tar', '--file=-', `--directory=${folder}`, '--numeric-owner', ...args]
  const child = spawn(program, rest, { env, cwd: '/' })
  let errors = ''
  child.stdin.on('error', () => {})
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    if (errors.length < errorBytes) errors += text
  })
  const fault = new Promise<string | undefined>((resolve) => {
    child.once('error', (error) => resolve(messageOf(error)))
    child.once('close', (code, signal) => {
      const failed = code !== 0 || /^tar: /m.test(errors)
      resolve(failed ? brief(errors, 600) || `tar ended with ${code ?? signal}` : undefined)
    })
  })
  // A signal would reach only the engine's command, where tar runs under one.
  const stop = (): void => void [child.stdin.destroy(), child.stdout.destroy()]
  return { child, fault, stop }
}

async function* create(tools: VolumeTools, folder: string, args: string[]): AsyncGenerator<Buffer> {
  const tar = startTar(tools, folder, ['--create', '--sort=name', '--warning=no-file-ignored', ...args, '.'])
  tar.child.stdin.end()
  try {
    yield* tar.child.stdout
    const fault = await tar.fault
    if (fault === undefined) return
    if (!/changed as we read it|removed before we read it|File shrank/.test(fault)) {
      throw new BerthError('disk-failing', `cannot read the volume: ${fault}`)
    }
    throw new BerthError('conflict', `the volume changed while it was read (${fault}). Stop what writes to it`)
  } finally {
    tar.stop()
  }
}

/** The folder as an archive. Its end comes only once all was read without fault, so a failed one never looks whole. */
export async function* packVolume(tools: VolumeTools, folder: string): AsyncGenerator<Buffer> {
  if (!tools.setsOwners) await requireOwnFiles(tools, folder)
  const format = ['--format=posix', '--pax-option=delete=atime,delete=ctime', '--sparse', '--xattrs', ...attributes]
  let held: Buffer = Buffer.alloc(0)
  for await (const chunk of create(tools, folder, format)) {
    held = Buffer.concat([held, chunk])
    if (held.length > trailerBytes) yield held.subarray(0, -trailerBytes)
    held = held.subarray(-trailerBytes)
  }
  yield held
}

/** Only the engine knows which user of a container another owner stands for. */
async function requireOwnFiles(tools: VolumeTools, folder: string): Promise<void> {
  const [uid = ''] = tools.user.split(':')
  const other = await runOnVolumes(tools, ['find', folder, '!', '-uid', uid, '-print', '-quit']).catch(messageOf)
  if (other === '') return
  const why = `the volume has files of other users (${brief(other)}), and the container engine does not answer`
  throw new BerthError('conflict', `${why}. See: berth doctor`)
}

/** Of every name, content, mode, link and time in seconds, and perhaps the owners. No file system's layout shows in it. */
export async function digestOf(
  tools: VolumeTools,
  folder: string,
  owners: boolean,
  isWanted: () => boolean,
): Promise<string> {
  const hash = createHash('sha256')
  for await (const chunk of create(tools, folder, ['--format=gnu', ...(owners ? [] : ['--owner=0', '--group=0'])])) {
    if (!isWanted()) throw new BerthError('unavailable', 'the check was given up')
    hash.update(chunk)
  }
  return hash.digest('hex')
}

/**
 * Unpacks into an empty folder that nothing else can enter, and resolves with whether the archive gave that folder an
 * owner and a mode. After a failure the caller deletes the folder.
 */
export async function unpackVolume(
  tools: VolumeTools,
  folder: string,
  bytes: AsyncIterable<Uint8Array>,
): Promise<boolean> {
  const tar = startTar(tools, folder, [
    ...['--extract', '--read-full-records', '--same-permissions', '--delay-directory-restore', '--xattrs'],
    ...[...attributes, tools.setsOwners ? '--same-owner' : '--no-same-owner'],
    ...['--warning=no-timestamp', '--warning=no-unknown-keyword', '--verbose', '--verbose', '--block-number'],
  ])
  const { stdin, stdout } = tar.child
  // tar takes an archive that is cut off between two files for a whole one, and only its listing tells them apart.
  const seen = { end: false, top: false, device: '' }
  createInterface({ input: stdout }).on('line', (line) => {
    const [, type, name = ''] = /^block \d+: (\S)\S+ +\d+\/\d+ +\S+ \S+ \S+ +(.*)$/.exec(line) ?? []
    if (/^block \d+: \*\* Block of NULs \*\*$/.test(line)) seen.end = true
    else if (type === 'd' && /^\.\/?$/.test(name)) seen.top = true
    else if (type === 'b' || type === 'c') seen.device ||= name
  })
  try {
    for await (const chunk of bytes) {
      if (stdin.writable) await write(stdin, chunk)
      // After the end only padding may come, which is read so that a failure of the sender is not missed.
      else if (seen.device || (await tar.fault)) break
    }
  } finally {
    stdin.end()
    await tar.fault
  }
  const fault = await tar.fault
  if (fault && /No space left|quota exceeded|Read-only file|Input\/output error|Wrote only/.test(fault)) {
    throw new BerthError('disk-failing', `cannot write the volume: ${fault}. Free some space, or check the disk`)
  }
  if (fault?.includes('Archive is compressed')) {
    throw new BerthError('invalid', 'the archive is compressed. Pipe it through gzip -d, xz -d or zstd -d first')
  }
  if (seen.device) throw new BerthError('invalid', `${brief(seen.device)} is a device, which a volume may not bring`)
  if (fault) throw new BerthError('invalid', `the archive cannot be unpacked: ${fault}`)
  if (!seen.end) throw new BerthError('invalid', 'the archive is cut off, or empty')
  return seen.top
}
