// Records that must cross a peer's slow line. A peer's own log shows each one that it has stored.
import { randomBytes } from 'node:crypto'
import { type Case, limitMs, meanwhile, threePeers } from './case.ts'

const jobs = 300
const batch = 25
/** The peer goes on to mirror the others' logs, which must do no harm either. */
const afterwardsMs = 60_000

export const catchUp: Case = async (bed, line) => {
  const { near, other, far } = await threePeers(bed)
  await bed.serve(near, far, { name: 'guard', onLost: 'fence' })
  bed.isolate(far)
  await bed.until('far to be offline and fenced', async () => {
    const views = await Promise.all([near, other].flatMap((peer) => [bed.viewOf(peer, far), bed.viewOf(far, peer)]))
    return views.every((view) => !view?.online) && (await bed.logged(far, 'instance.fenced')).length > 0
  })
  const countOf = (workloads: string[]) => new Set(workloads.filter((name) => name.startsWith('job-'))).size
  for (let from = 0; from < jobs; from += batch) {
    const names = Array.from({ length: batch }, (_, at) => `job-${from + at}`)
    const body = names.map((name) => ({ name, kind: 'job' as const, command: ['true'] }))
    await near.client.call('POST /v1/workloads', { body })
    await bed.until('the jobs to end', async () => countOf(await bed.logged(near, 'decision.ended')) === from + batch)
  }
  return async () => {
    await bed.lineOf(far).shape(line.shape)
    bed.internet.heal()
    const knowsAll = async () => countOf(await bed.logged(far, 'workload.applied')) === jobs
    const known = bed.secondsUntil(knowsAll, limitMs - afterwardsMs, 1000)
    // It is awaited later. Until then its failure would end the process, and every other case with it.
    known.catch(() => {})
    // No job can be placed on it before it is back.
    const backS = await bed.secondsUntil(async () => (await bed.viewOf(near, far))?.ready, 60_000)
    return meanwhile(bed, line, { owner: near, host: far }, async () => {
      const knownS = await known
      await bed.wait(afterwardsMs)
      const atMost = line.catchUpS ?? (limitMs - afterwardsMs) / 1000
      return [
        { what: 'from the end of the cut until the peer is ready', value: backS, unit: 's' },
        { what: `until it knows ${jobs} jobs`, value: knownS, unit: 's', atMost },
      ]
    })
  }
}

/** A spec of 200 kB crosses the line towards the slow peer, or from it to both others. No `place` of it does. */
export function spec(direction: 'in' | 'out'): Case {
  return async (bed, line) => {
    const { near, other, far } = await threePeers(bed)
    const [source, host, readers] = direction === 'in' ? [near, other, [far]] : [far, far, [near, other]]
    await bed.serve(near, far, { name: 'guard', onLost: 'fence' })
    // In several variables, since Linux takes at most 128 KiB in one.
    const env = Object.fromEntries(['A', 'B', 'C', 'D'].map((name) => [name, randomBytes(37_500).toString('base64')]))
    return async () => {
      await bed.lineOf(far).shape(line.shape)
      return meanwhile(bed, line, { owner: near, host: far, firstProbeMs: 1000 }, async () => {
        const stored = () => Promise.all(readers.map((peer) => bed.logged(peer, 'workload.applied')))
        const carried = () => bed.lineOf(far).traffic()[direction === 'in' ? 'receivedBytes' : 'sentBytes']
        const before = carried()
        const [knownS] = await Promise.all([
          bed.secondsUntil(async () => (await stored()).every((names) => names.includes('large')), limitMs),
          bed.apply(source, { name: 'large', command: ['sleep', '3600'], env, nodes: [host.name] }),
        ])
        return [
          { what: 'until a spec of 200 kB is known', value: knownS, unit: 's', atMost: limitMs / 1000 },
          { what: 'all that the line carried that way meanwhile', value: (carried() - before) / 1000, unit: 'kB' },
        ]
      })
    }
  }
}
