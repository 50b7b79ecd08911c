import type { BerthClient } from '../../api/client.ts'
import type { Verdict } from '../../audit/verify.ts'
import { fetchBundle } from '../audit/sources.ts'

/** Checks every log within reach, as an export of them would be checked. Those who ask meanwhile share the verdict. */
export function verifier(client: BerthClient): () => Promise<Verdict> {
  let running: Promise<Verdict> | undefined
  const run = async (): Promise<Verdict> => {
    const { verifyExport } = await import('../../audit/verify.ts')
    const bundle = await fetchBundle(client, { publish: true })
    return verifyExport(bundle, { mesh: bundle.mesh })
  }
  return () => {
    running ??= run().finally(() => {
      running = undefined
    })
    return running
  }
}
