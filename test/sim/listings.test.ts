import { beforeAll, describe, expect, test, vi } from 'vitest'
import { collect, type Listing } from '../../src/requests/queries/listings.ts'
import type { Machine } from './machine.ts'
import { mesh, type Stage } from './stage.ts'
import { specOf } from './world.ts'

const done = { kind: 'job', command: ['exit', '0', '1'] }
const finished = Array.from({ length: 70 }, (_, at) => `${at % 2 ? 'a' : 'b'}-${at}`)
/** Older than all of those. */
const unfinished = ['a-nightly', 'a-queued', 'b-running', 'a-web']

async function meshWithHistory(jobs = finished) {
  const [s, owner, peer, client, scoped] = await mesh('peer', 'peer', 'client', { role: 'client', scope: 'a-' })
  await s.apply(owner, { name: 'b-cancelled', kind: 'job' })
  await s.pass(10)
  await s.apply(owner, { name: 'a-web', replicas: 12 })
  await s.apply(owner, { name: 'b-running', kind: 'job' })
  await s.apply(owner, { name: 'a-queued', ...done, selector: 'zone=none' })
  await s.apply(owner, { name: 'a-nightly', ...done, schedule: '0 3 * * *' })
  await s.change(owner, 'b-cancelled', 'cancel')
  for (const name of jobs) {
    await s.pass(5)
    await s.apply(owner, { name, ...done })
  }
  await s.pass(5000)
  return { s, owner, peer, client, scoped }
}

const read = <T>(s: Stage, listing: Promise<Listing<T>>) => s.finish(listing.then(collect))

async function runAgain(s: Stage, on: Machine, name: string) {
  s.invariants.restarts.set((await s.get(on, name)).uid, 1)
  await s.change(on, name, 'restart')
}

async function brief(s: Stage, on: Machine, filter: object) {
  const listing = await s.finish(on.berth.listings.workloads(filter))
  return { names: (await s.finish(collect(listing))).map(({ name }) => name), omitted: listing.omittedJobs }
}

describe('a mesh with finished jobs', () => {
  let world: Awaited<ReturnType<typeof meshWithHistory>>
  beforeAll(async () => {
    world = await meshWithHistory()
  })

  describe.each(['owner', 'peer', 'client', 'scoped'] as const)('listed on the %s', (role) => {
    const inScope = (name: string) => role !== 'scoped' || name.startsWith('a-')

    test('has each workload as it is when read alone, in order of name', async () => {
      const { s, [role]: on } = world
      const alone = []
      for (const name of [...finished, ...unfinished, 'b-cancelled'].filter(inScope).sort())
        alone.push(await s.get(on, name))
      expect(await read(s, on.berth.listings.workloads())).toEqual(alone)
    })

    test.each([
      [0, ''],
      [5, ''],
      [5, 'a-'],
      [3, 'b-6'],
      [500, ''],
    ])('keeps all that is unfinished and the %i newest finished jobs, with the prefix "%s"', async (count, prefix) => {
      const { s, [role]: on } = world
      const wanted = (name: string) => inScope(name) && name.startsWith(prefix)
      const newestFirst = ['b-cancelled', ...finished].filter(wanted).reverse()
      const names = [...unfinished.filter(wanted), ...newestFirst.slice(0, count)].sort()
      const filter = { finishedJobs: count, prefix }
      expect(await brief(s, on, filter)).toEqual({ names, omitted: Math.max(0, newestFirst.length - count) })
      const instances = await read(s, on.berth.listings.instances())
      expect(await read(s, on.berth.listings.instances(filter))).toEqual(
        instances.filter(({ workload }) => names.includes(workload)),
      )
    })

    test.each([{}, { prefix: 'a-' }, { finishedJobs: 9 }])(
      'gives the same in pages as whole, with %j',
      async (filter) => {
        const { s, [role]: on } = world
        for (const list of ['workloads', 'instances'] as const) {
          const page = (paging: object) =>
            read(s, on.berth.listings[list]({ ...filter, ...paging }) as Promise<Listing<Record<string, unknown>>>)
          const whole = await page({})
          const pages = [await page({ limit: 7 })]
          for (let last = pages[0].at(-1); last; last = pages.at(-1)?.at(-1)) {
            pages.push(await page({ limit: 7, after: last.name ?? `${last.workload}/${last.slot}` }))
          }
          expect([pages[0].length, pages.flat()]).toEqual([7, whole])
        }
      },
    )

    test('gives the same decisions in pages as whole', async () => {
      const { s, [role]: on } = world
      const page = (paging: object) => s.finish(on.berth.queries.decisions(paging))
      const pages = [await page({ limit: 7 })]
      while (pages[0].length > 0) pages.unshift(await page({ limit: 7, beforeMs: Date.parse(pages[0][0].madeAt) }))
      expect([pages.at(-1)?.length, pages.flat()]).toEqual([7, await page({})])
    })

    test('reads no finished job that it leaves out', async () => {
      const { s, [role]: on } = world
      const old = new Set(finished.slice(0, 50).map((name) => world.owner.berth.catalog.named(name)?.uid))
      const spies = s.machines.map(({ berth }) => vi.spyOn(berth.catalog, 'get'))
      await brief(s, on, { finishedJobs: 5 })
      const uids = spies.flatMap(({ mock }) => mock.calls.flat())
      vi.restoreAllMocks()
      expect([uids.length > 0, uids.filter((uid) => old.has(uid))]).toEqual([true, []])
    })
  })

  test('a change is stored while 30 whole listings are being read', async () => {
    const { s, owner } = world
    let ended = 0
    const listings = Array.from({ length: 30 }, () =>
      owner.berth.listings
        .workloads()
        .then(collect)
        .then(() => ended++),
    )
    void owner.berth.changes.change('a-queued', { do: 'restart' }, {})
    await s.until(() => owner.berth.catalog.named('a-queued')?.version.generation === 2)
    expect(ended).toBe(0)
    await s.finish(Promise.all(listings))
  })
})

test('an index that an earlier release did not keep up is mended at the next start', async () => {
  const { s, owner } = await meshWithHistory(finished.slice(0, 6))
  const { catalog, mesh } = owner.berth
  for (const method of ['add', 'remove'] as const) vi.spyOn(catalog.index, method).mockReturnValue()
  mesh.store.commit((tx) => mesh.store.table('meta').delete(tx, 'listing-life'))
  await s.delete(owner, 'a-5')
  await s.delete(owner, 'a-web')
  await s.apply(owner, { name: 'late', ...done })
  await s.apply(owner, { name: 'service', replicas: 0 })
  await s.pass(5000)
  await s.restart(owner)
  await s.linked()
  expect(await brief(s, owner, { finishedJobs: 2 })).toEqual({
    names: ['a-nightly', 'a-queued', 'b-4', 'b-running', 'late', 'service'],
    omitted: 5,
  })
})

test('a job that is run again is unfinished again', async () => {
  const { s, owner, client } = await meshWithHistory(finished.slice(0, 2))
  expect((await brief(s, client, { finishedJobs: 0 })).names).not.toContain('b-cancelled')
  await runAgain(s, owner, 'b-cancelled')
  expect((await brief(s, client, { finishedJobs: 0 })).names).toContain('b-cancelled')
})

test.each(['owner', 'client'] as const)(
  'a watch on the %s that starts with few finished jobs reports every later change',
  async (role) => {
    const { s, owner, [role]: on } = await meshWithHistory(finished.slice(0, 4))
    const seen: string[] = []
    const watching = async () => {
      for await (const changes of on.berth.watches.workloads({ finishedJobs: 1 }, new AbortController().signal)) {
        for (const change of changes) {
          const { succeeded } = change.type === 'synced' ? { succeeded: 0 } : change.object.status.slots
          seen.push(
            change.type === 'synced'
              ? `synced ${change.omittedJobs}`
              : `${change.type} ${change.object.name}${succeeded ? ' done' : ''}`,
          )
        }
      }
    }
    void watching()
    await s.pass(3000)
    expect(seen.splice(0)).toEqual([
      'added a-3 done',
      'added a-nightly',
      'added a-queued',
      'added a-web',
      'added b-running',
      'synced 4',
    ])

    const { uid } = owner.berth.catalog.named('a-3') ?? {}
    const get = vi.spyOn(on.berth.catalog, 'get')
    await s.pass(3000)
    expect([seen, get.mock.calls.length > 0, get.mock.calls.flat().includes(uid as string)]).toEqual([[], true, false])

    await s.finish(
      owner.berth.changes.apply([specOf({ name: 'slow', kind: 'job', command: ['exit', '0', '4000'] })], {}),
    )
    await runAgain(s, owner, 'b-0')
    await s.delete(owner, 'a-3')
    await s.pass(10_000)
    expect(seen).toEqual(expect.arrayContaining(['added slow', 'changed slow done', 'removed a-3 done']))
    expect(seen.findLast((line) => line.includes('b-0'))).toMatch(/^(added|changed) b-0 done$/)
  },
)
