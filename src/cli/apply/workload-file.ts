import { dirname, resolve } from 'node:path'
import type { BerthClient } from '../../api/client.ts'
import { readWorkloads } from '../../model/document/read.ts'
import type { Spec } from '../../model/spec.ts'
import { readInput } from '../input.ts'
import { uploadFolder } from '../upload/folder.ts'

const isHash = (text: string): boolean => /^sha256:[0-9a-f]{64}$/.test(text)

/** Reads a workload file, or stdin for `-`. */
export async function readWorkloadFile(file: string): Promise<Spec[]> {
  return readWorkloads(await readInput(file), file === '-' ? 'stdin' : file)
}

/** Sends each image with `push`, and each `files` and `seed` folder, which is relative to `file`. Their hashes take their places. */
export async function withUploads(
  client: BerthClient,
  specs: Spec[],
  file: string,
  dryRun = false,
  areFilesStaged = false,
): Promise<Spec[]> {
  const hashes = new Map<string, string>()
  const send = async (path: string, isStaged = false): Promise<string> => {
    if (isHash(path)) return path
    const folder = resolve(dirname(file), path)
    const hash = hashes.get(folder) ?? (await uploadFolder(client, folder, { dryRun, isStaged }))
    hashes.set(folder, hash)
    return hash
  }
  const uploaded = structuredClone(specs)
  if (uploaded.some(({ push }) => push === true))
    await (await import('../upload/images.ts')).pushImages(client, uploaded, dryRun)
  for (const spec of uploaded) {
    if (spec.files !== undefined) spec.files = await send(spec.files, areFilesStaged)
    for (const mount of Object.values(spec.volumes ?? {}).flat()) {
      if (typeof mount !== 'string' && mount.seed !== undefined) mount.seed = await send(mount.seed)
    }
  }
  return uploaded
}
