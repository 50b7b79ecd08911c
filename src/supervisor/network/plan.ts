import type { Launch } from '../../host/runtime.ts'
import { BerthError } from '../../util/errors.ts'
import type { OwnNetwork } from './app-network.ts'

/** The networks of a container. With none of these, the engine and `runFlags` choose. */
export interface NetworkPlan {
  mode?: 'host' | 'none'
  own?: OwnNetwork
  external: string[]
  /** It would be on the engine's default network. */
  isDefault: boolean
}

export const networkFlag = /^--net(work)?$/

/** Parts the flags whose names match, each as `NAME=VALUE`, from the rest. All of those must take a value. */
export function takeFlags(flags: string[], names: RegExp): { taken: string[]; rest: string[] } {
  const taken: string[] = []
  const rest: string[] = []
  for (let at = 0; at < flags.length; at++) {
    const flag = flags[at] as string
    if (!names.test(flag.replace(/=.*/s, ''))) rest.push(flag)
    else taken.push(flag.includes('=') ? flag : `${flag}=${flags[++at]}`)
  }
  return { taken, rest }
}

/** A `--network` in `runFlags` is for the containers that ask for none. Throws if it rules out what this one needs. */
export function planNetworks(
  { networking, connect }: Pick<Launch, 'networking' | 'connect'>,
  runFlags: string[],
): NetworkPlan {
  const { mode, app, external = [] } = networking ?? {}
  if (mode) return { mode, external: [], isDefault: false }
  const given = takeFlags(runFlags, /^--(net(work)?|pod)$/).taken
  const hasNetworks = app !== undefined || external.length > 0
  const shared = given.find((flag) => /^--pod=|^[^=]*=(container|ns):/.test(flag))
  if (shared && hasNetworks) {
    const what = app === undefined ? '"networks"' : 'the network of an "app"'
    throw refusal(shared, `so a container here cannot join ${what}`)
  }
  const exposing = shared ?? given.find((flag) => /^[^=]*=host$/.test(flag))
  if (exposing && connect && !hasNetworks) {
    throw refusal(exposing, 'so other containers could use the addresses of "connect"')
  }
  // An operator who gives containers no network has not agreed to a route out.
  const internal = given.some((flag) => /^[^=]*=none$/.test(flag))
  return { own: app === undefined ? undefined : { app, internal }, external, isDefault: !hasNetworks && !given[0] }
}

function refusal(flag: string, consequence: string): BerthError {
  return new BerthError(
    'invalid',
    `this node's containers.runFlags have ${flag}, ${consequence}. Remove that flag, or use another node`,
  )
}
