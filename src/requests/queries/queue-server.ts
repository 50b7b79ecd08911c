import { authorActor } from '../../catalog/authors.ts'
import type { Controller } from '../../controller/controller.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { mayUse } from '../../model/node.ts'
import { queueRank, RankedList, type Standing } from '../../scheduler/order.ts'
import { shortId } from '../../scheduler/reservations.ts'
import { compareRanks } from '../../util/hash.ts'
import { countQueue, listQueue } from '../../wire/queue.ts'

/** Those with a place come first. */
export function compareListed(a: Standing & { hasPlace: boolean }, b: typeof a): number {
  return Number(b.hasPlace) - Number(a.hasPlace) || compareRanks(queueRank(a), queueRank(b))
}

/** Serves this peer's part of the queue. Of the jobs outside the sender's scope it gives only how many there are. */
export function serveQueue(parts: { server: Server; roster: Roster; controller: Controller }): void {
  const { server, roster } = parts
  const { jobQueue } = parts.controller
  server.serve(listQueue, ({ from, body: { workload, limit } }) =>
    server.inTurn(from, () => {
      const all = jobQueue.list()
      const visible = all.filter(({ workload: { name } }) => mayUse(from, name) && name === (workload ?? name))
      const names = new Map(roster.hosts.map(({ id, name }) => [shortId(id), name]))
      const jobs = visible
        .sort(compareListed)
        .slice(0, limit)
        .map(({ workload: { name, author }, uid, priority, use, time, slots, remark, hasPlace, reserved }) => {
          const { node, user, scope } = authorActor(roster, author)
          const nodes = reserved.flatMap((short) => names.get(short) ?? [])
          const standing = { uid, priority, use, time, hasPlace }
          return { ...standing, name, slots, ...remark, appliedBy: { node, user, scope }, reserved: nodes }
        })
      return { jobs, count: visible.length, places: all.filter(({ hasPlace }) => hasPlace).length }
    }),
  )
  server.serve(countQueue, ({ from, body: { jobs } }) =>
    server.inTurn(from, () => {
      const placed = jobQueue.list().flatMap((job) => (job.hasPlace ? { uid: job.uid, rank: queueRank(job) } : []))
      const queue = RankedList.of(placed)
      const ranks = new Map(placed.map(({ uid, rank }) => [uid, rank]))
      // Use may have been counted anew since the sender listed it.
      return { before: jobs.map((job) => queue.indexOf(ranks.get(job.uid) ?? queueRank(job))) }
    }),
  )
}
