import { createPrivateKey, generateKeyPairSync } from 'node:crypto'
import { chmod, mkdir, readFile, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { checkFormat, plainFormat } from '../store/store.ts'
import { ifMissing, replaceFile, syncPath } from '../system/files.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import type { InUseFlag } from './adapters/reserved-disk.ts'

/** A release that knows no reserve refuses this format, and so cannot run without the changes that the reserve holds. */
const reserveInUse = `${plainFormat}.1\n`

/**
 * Says whether the folder has been a member's, and refuses one of a newer format. That is kept beside the store, since
 * merely opening LevelDB rewrites it, and since a store that is lost cannot say so.
 */
export async function wasMember(dir: string): Promise<boolean> {
  // What else keeps the folder from being read is reported when it is made or opened.
  const text = await readFormat(dir).catch(() => undefined)
  if (text !== undefined && text !== reserveInUse) checkFormat(Number(text))
  return text !== undefined
}

/** For when the store holds the membership. A higher format is noted in the store alone, with the change that needs it. */
export async function markMember(dir: string): Promise<void> {
  const stored = Number.parseInt((await readFormat(dir)) ?? '', 10)
  if (stored !== plainFormat) await writeAtomically(join(dir, 'format'), `${plainFormat}\n`)
}

export function reserveFlag(dir: string): InUseFlag {
  return {
    isSet: async () => (await readFormat(dir)) === reserveInUse,
    // In place and at one length, which needs no free block and cannot be torn.
    set: (inUse) => {
      const text = inUse ? reserveInUse : `${plainFormat}\n`.padEnd(reserveInUse.length, '\n')
      return writeFile(join(dir, 'format'), text, { flag: 'r+', flush: true })
    },
  }
}

function readFormat(dir: string): Promise<string | undefined> {
  return readFile(join(dir, 'format'), 'utf8').catch(ifMissing)
}

/** Makes the state folder. Workloads must pass through it to their own folders, and can list nothing in it. */
export async function makeStateFolder(dir: string): Promise<void> {
  try {
    if ((await mkdir(dir, { recursive: true })) !== undefined) await chmod(dir, 0o711)
    await mkdir(join(dir, 'store'), { recursive: true, mode: 0o700 })
  } catch (error) {
    throw new BerthError(
      'invalid',
      `cannot use ${dir} as the state folder: ${messageOf(error)}. Choose another with --dir`,
    )
  }
}

/** Reads the node's private seed. A new one is made only for a folder that is no member yet. */
export async function loadSeed(dir: string, isMember: boolean): Promise<Uint8Array> {
  const path = join(dir, 'key')
  const damaged = (why: string): BerthError =>
    new BerthError(
      'damaged',
      `the key ${path} ${why}. Restore it, or run "berth node reset", forget this node on a peer and join again`,
    )
  const pem = await readFile(path).catch(async (error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw damaged(`cannot be read (${error.code})`)
    if (isMember) throw damaged('is missing')
    const fresh = generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' })
    await writeAtomically(path, fresh)
    return fresh
  })
  try {
    const { crv, d } = createPrivateKey(pem).export({ format: 'jwk' })
    if (crv === 'Ed25519' && d) return Buffer.from(d, 'base64url')
  } catch {
    // Reported below, as for a key of another kind.
  }
  throw damaged('is not an Ed25519 key')
}

async function writeAtomically(path: string, content: string | Buffer): Promise<void> {
  try {
    await replaceFile(path, content, { mode: 0o600 })
    await syncPath(dirname(path))
  } catch (error) {
    throw new BerthError('disk-failing', `cannot write ${path}: ${messageOf(error)}. Make room, and start again`)
  }
}
