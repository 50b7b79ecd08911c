import { dirname, resolve } from 'node:path'
import type { BerthClient } from '../api/client.ts'
import { readWorkloads } from '../model/document/read.ts'
import type { Spec } from '../model/spec.ts'
import { readInput } from './input.ts'
import { uploadFolder } from './upload.ts'

/** Reads a workload file, or stdin for `-`. */
export async function readWorkloadFile(file: string): Promise<Spec[]> {
  return readWorkloads(await readInput(file), file === '-' ? 'stdin' : file)
}

/** Puts the hash of each `files` folder, which is relative to the workload file, in its place. */
export async function withUploads(client: BerthClient, specs: Spec[], file: string, dryRun = false): Promise<Spec[]> {
  const hashes = new Map<string, string>()
  const uploaded: Spec[] = []
  for (const spec of specs) {
    if (spec.files === undefined || /^sha256:[0-9a-f]{64}$/.test(spec.files)) {
      uploaded.push(spec)
      continue
    }
    const folder = resolve(dirname(file), spec.files)
    const files = hashes.get(folder) ?? (await uploadFolder(client, folder, { dryRun }))
    hashes.set(folder, files)
    uploaded.push({ ...spec, files })
  }
  return uploaded
}
