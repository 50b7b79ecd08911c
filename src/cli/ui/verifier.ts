import type { BerthClient } from '../../api/client.ts'
import type { Verdict } from '../../audit/verdict.ts'
import { fetchBundle } from '../audit/sources.ts'

export interface LiveVerdict extends Verdict {
  /** The members that did not give their own log. Of some a witness's mirror was checked in its place. */
  unreached: { name: string; mirrored: boolean }[]
}

/** Checks every log within reach, as an export of them would be checked. Those who ask meanwhile share the verdict. */
export function verifier(client: BerthClient): () => Promise<LiveVerdict> {
  let running: Promise<LiveVerdict> | undefined
  const run = async (): Promise<LiveVerdict> => {
    const { verifyExport } = await import('../../audit/verify.ts')
    const bundle = await fetchBundle(client, { publish: true })
    const sources = new Map(bundle.logs.map(({ node, source }) => [node, source]))
    const unreached = (await client.call('GET /v1/nodes')).flatMap(({ id, name }) =>
      sources.get(id) === id ? [] : { name, mirrored: sources.has(id) },
    )
    return { ...(await verifyExport(bundle, { mesh: bundle.mesh })), unreached }
  }
  return () => {
    running ??= run().finally(() => {
      running = undefined
    })
    return running
  }
}
