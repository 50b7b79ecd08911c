import { prices } from './prices.ts'
import type { Box, Measured, Rig, Use } from './rig.ts'

/** By label, in the order in which they are shown. */
export type Figures = Record<string, number>

/** One measurement, at one size. With a folder the disks are real. */
export type Part = (size: number, dir?: string) => Promise<Figures>

export const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1]

/** What one node has used, and how much of its CPU time was counted at a price. */
export function costsOf(label: string, use: Use, per = 1): Figures {
  const figures = {
    'CPU ms': use.cpuMs,
    'of that, signatures': use.signed * prices.signed + use.checks * prices.checks,
    'of that, handshakes': use.handshakes * prices.handshakes,
    'of that, frames': use.frames * prices.frames,
    'signatures made': use.signed,
    'signatures checked': use.checks,
    handshakes: use.handshakes,
    frames: use.frames,
    kB: use.bytes / 1000,
  }
  return Object.fromEntries(Object.entries(figures).map(([name, value]) => [`${label}: ${name}`, value / per]))
}

export const shortJob = { kind: 'job', command: ['exit', '0', '1'] }

export const named = (prefix: string, count: number, spec: object = {}) =>
  Array.from({ length: count }, (_, at) => ({ name: `${prefix}-${at}`, ...spec }))

/** Applies the specs a batch at a time, and waits for each batch to be healthy or complete. */
export async function fill(rig: Rig, owner: Box, specs: object[], batch = 250): Promise<string[]> {
  const all: string[] = []
  for (let from = 0; from < specs.length; from += batch) {
    const uids = await rig.apply(owner, specs.slice(from, from + batch))
    await rig.untilEach('is placed', uids, (uid) => owner.good(uid) > 0)
    all.push(...uids)
  }
  return all
}

/** The cost to the whole mesh of one more service, from its apply until it is healthy and 100 ms more. */
export async function oneMore(rig: Rig, owner: Box, label: string): Promise<Figures> {
  // Counts need few, and only a run on real disks is timed.
  const samples = rig.dir === undefined ? 11 : 101
  const runs: Measured[] = []
  await rig.quieten()
  for (const spec of named(`more-${rig.running}`, samples)) {
    runs.push(await rig.measure(() => fill(rig, owner, [spec]).then(() => rig.pass(100))))
  }
  const of = (key: string) => median(runs.map((run) => run.of()[key]))
  return {
    [`${label}: CPU ms, median`]: of('cpuMs'),
    [`${label}: CPU ms, mean`]: runs.reduce((sum, run) => sum + run.of().cpuMs, 0) / samples,
    [`${label}: bytes sent`]: of('bytes') / 2,
    [`${label}: disk reads`]: of('reads'),
    [`${label}: reconciles`]: of('planned'),
  }
}
