import type { Caller } from '../../mesh/caller.ts'
import type { Directory } from '../../mesh/directory.ts'
import type { Presence } from '../../mesh/presence.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { limits, timing } from '../../model/limits.ts'
import { isHost, mayUse, type NodeId } from '../../model/node.ts'
import { within } from '../../util/clock.ts'
import type { Environment } from '../../util/environment.ts'
import { BerthError } from '../../util/errors.ts'
import { SharedResults } from '../../util/shared-results.ts'
import { type HostAnswer, hostUsage, meshUsage } from '../../wire/usage.ts'

export interface UsageServerComponents {
  env: Environment
  server: Server
  roster: Roster
  directory: Directory
  presence: Presence
  /** The node's own, since all who ask share what a host answers. */
  caller: Caller
}

/** Less than the asker waits, so that one slow host does not cost it the others. */
const waitMs = timing.callMs - timing.hostAnswerMs / 2
/** An answer that came too late for one asker is there for the next. */
const keepMs = timing.usageMs

/** On a peer: asks hosts what they use. However many ask, a host has one call open for totals and one for instances. */
export function serveUsage({ env, server, roster, directory, presence, caller }: UsageServerComponents): void {
  const shared = new SharedResults<HostAnswer>(env.clock, keepMs)

  const unknown = (host: NodeId, why: string): HostAnswer => {
    const load = presence.isOnline(host) ? presence.latest(host)?.value.load : undefined
    const reserved = { cpu: load?.used.cpu ?? 0, memory: load?.used.memory ?? 0 }
    return { unknown: why.slice(0, 300), load: load && { count: load.instances, reserved } }
  }
  const call = (host: NodeId, instances: boolean): Promise<HostAnswer> =>
    caller.call(host, hostUsage, { instances }).then(
      ({ body }) => ({ sample: body }),
      (error: unknown) => (error instanceof BerthError ? unknown(host, error.message) : Promise.reject(error)),
    )
  const ask = async (host: NodeId, instances: boolean): Promise<HostAnswer> => {
    const [member, facts, name] = [roster.member(host), directory.facts(host), roster.nameOf(host)]
    if (!member || !isHost(member)) return { unknown: `${name} is not a host of this mesh` }
    if (!presence.isOnline(host)) return unknown(host, `${name} is offline`)
    if (facts && !facts.features?.includes('usage'))
      return unknown(host, `${name} runs Berth ${facts.version}, which does not measure. Upgrade it`)
    const answer = shared.of(`${host} ${instances}`, () => call(host, instances))
    return (await within(env.clock, waitMs, answer)) ?? unknown(host, `${name} did not answer in ${waitMs / 1000} s`)
  }

  server.serve(meshUsage, async ({ from, body: { hosts, instances, workload } }) => {
    const answers = await Promise.all(hosts.map((host) => ask(host, instances)))
    const isShown = (name: string): boolean => mayUse(from, name) && (workload === undefined || name === workload)
    return server.inTurn(from, () => {
      const fitting: HostAnswer[] = []
      let room: number = limits.instancesPerHost
      for (const { sample, ...rest } of answers) {
        const shown = sample?.instances?.filter((one) => isShown(one.workload))
        room -= shown?.length ?? 0
        if (room < 0 && fitting.length > 0) break
        fitting.push({ ...rest, sample: sample && { ...sample, instances: shown } })
      }
      return { hosts: fitting }
    })
  })
}
