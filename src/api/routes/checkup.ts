import * as z from 'zod'
import { diskUseSchema } from '../../model/disk-use.ts'
import { timing } from '../../model/limits.ts'
import { isTrusted } from '../../model/node.ts'
import { jobPruningSchema } from '../../model/pruning.ts'
import { sharingReportSchema } from '../../model/sharing.ts'
import { nextEvent } from '../../util/emitter.ts'
import { taskFailures } from '../../util/environment.ts'
import type { Beat } from '../../wire/frames.ts'
import type { Signed } from '../../wire/signing.ts'
import { type DaemonState, route } from '../route.ts'
import { checkIngress, ingressCheckupSchema } from './ingress-checkup.ts'
import { checkLog, logCheckupSchema } from './log-checkup.ts'

const checkupSchema = z.object({
  /** Why the node cannot write its state, or can write it only to its reserve, while that is so. */
  diskFailure: z.string().optional(),
  /** Why the node has no reserve for a full disk, while that is so. */
  reserveProblem: z.string().optional(),
  /** How far each linked node's wall clock is ahead of this one's, less the time that its heartbeat took. */
  clocks: z.array(z.object({ node: z.string(), aheadMs: z.number() })),
  /** Each peer's release of the time zone database, or `unknown` if its release of Berth gives none. */
  zoneRules: z.array(z.object({ node: z.string(), release: z.string() })).optional(),
  /** Background tasks that keep failing. An older daemon leaves it out. */
  failingTasks: z
    .array(
      z.object({
        task: z.string(),
        count: z.number(),
        failures: z.number(),
        forMs: z.number(),
        code: z.string(),
        message: z.string(),
      }),
    )
    .optional(),
  /** If the node file has `retain.jobs`. */
  jobPruning: jobPruningSchema.optional(),
  ingress: ingressCheckupSchema.optional(),
  diskUse: diskUseSchema.optional(),
  log: logCheckupSchema.optional(),
  /** On the node's own socket, if its node file has `share`. */
  sharing: sharingReportSchema.optional(),
})
export type Checkup = z.infer<typeof checkupSchema>

export const checkupRoutes = [
  route({
    method: 'GET',
    path: '/v1/checkup',
    summary: "Compare this node's clock with the others', and say whether its disk and background tasks work",
    changes: false,
    access: 'view',
    answer: checkupSchema,
    async handle({ daemon, principal }) {
      const { node } = daemon
      // A task's error may quote anything that the node knows.
      const seesAll = principal.kind === 'node' || (isTrusted(principal) && !principal.readOnly)
      return {
        clocks: await compareClocks(node),
        zoneRules: zoneRulesOf(node),
        diskFailure: (node.mesh.store.failure ?? node.mesh.store.shortage)?.message,
        reserveProblem: node.mesh.store.reserve?.problem,
        failingTasks: seesAll ? taskFailures(node.env).failing() : undefined,
        diskUse: seesAll ? await daemon.diskMeter.measure() : undefined,
        log: seesAll ? checkLog(node) : undefined,
        jobPruning: seesAll ? node.jobPruner.report() : undefined,
        ingress: await checkIngress(daemon, principal),
        sharing: principal.kind === 'node' ? daemon.shared?.report : undefined,
      }
    },
  }),
]

/** Only peers work out due times. */
function zoneRulesOf({ mesh: { roster, directory } }: DaemonState['node']): Checkup['zoneRules'] {
  return roster.peers.map(({ id, name }) => ({ node: name, release: directory.facts(id)?.zoneRules ?? 'unknown' }))
}

/** Asks each linked node for a signed heartbeat, which has its wall clock. */
async function compareClocks({ env: { clock }, mesh }: DaemonState['node']): Promise<Checkup['clocks']> {
  const { roster, links, presence, pings } = mesh
  const awaited = new Set(roster.members.map(({ id }) => id).filter((id) => links.isUp(id)))
  const clocks: Checkup['clocks'] = []
  const take = ({ signer: id, value: { wall } }: Signed<Beat>): boolean => {
    if (awaited.delete(id) && wall !== undefined) clocks.push({ node: roster.nameOf(id), aheadMs: wall - clock.wall() })
    return awaited.size === 0
  }
  for (const id of awaited) pings.askForHeartbeat(id)
  if (awaited.size > 0) await nextEvent(clock, presence.signedBeat, take, timing.silenceMs)
  return clocks
}
