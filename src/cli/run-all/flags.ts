import { limits } from '../../model/limits.ts'
import { BerthError } from '../../util/errors.ts'
import type { Flag } from '../command.ts'
import { parseWhole } from '../input.ts'

export interface AllOptions {
  all?: boolean
  atOnce?: number
  queueTimeout?: number
}

export const defaultAtOnce = 64

function parseAtOnce(text: string): number {
  const count = parseWhole(text)
  if (count < 1 || count > limits.nodesAtOnce) throw new Error(`it must be from 1 to ${limits.nodesAtOnce}`)
  return count
}

export const allFlags: Flag[] = [
  {
    flags: '--all',
    description: 'run once on every matching host that is online, and exit with 0 only if all succeed',
  },
  {
    flags: '--at-once <count>',
    description: `with --all, on at most this many hosts at a time (default: ${defaultAtOnce})`,
    parse: parseAtOnce,
  },
]

const notWithAll = { detach: '--detach', interactive: '-i', tty: '-t', replicas: '--replicas' }

export function checkAllFlags(options: AllOptions & Partial<Record<keyof typeof notWithAll, unknown>>): void {
  if (!options.all && options.atOnce !== undefined) throw new BerthError('invalid', '--at-once needs --all. Add it')
  const [, flag] = Object.entries(notWithAll).find(([key]) => Object.hasOwn(options, key)) ?? []
  if (options.all && flag)
    throw new BerthError('invalid', `${flag} does not go with --all, which follows one run on each host. Leave one out`)
}
