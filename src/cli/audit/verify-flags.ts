import { parseDuration } from '../../util/duration.ts'
import { BerthError } from '../../util/errors.ts'
import { quote } from '../../util/text.ts'
import type { Flag } from '../command.ts'
import { parseWhole } from '../input.ts'

/** What `verifyFlags` give. */
export interface VerifyFlags {
  strict?: boolean
  maxAge?: number
  witnesses?: number
  witness?: string[]
  after?: string[]
}

function parseCount(text: string): number {
  const count = parseWhole(text)
  if (count === 0) throw new BerthError('invalid', 'it must be at least 1. Leave the flag out to ask for no witness')
  return count
}

/** A node's id, or the line in the file `key` of its log, which holds that. */
function parseKey(text: string): string {
  const [, id] = /^(?:berth\/[0-9a-f]{32}\/)?([0-9a-f]{64})(?:\+\S+)?$/i.exec(text.trim()) ?? []
  if (id) return id.toLowerCase()
  const remedy = 'Give its id of 64 hexadecimal digits, as in "berth nodes --json"'
  throw new BerthError('invalid', `${quote(text)} is not a node's key. ${remedy}`)
}

export const verifyFlags: Flag[] = [
  { flags: '--strict', description: 'fail on anything that cannot be vouched for' },
  {
    flags: '--max-age <duration>',
    description: "fail if a member's log was last witnessed longer ago than this",
    parse: parseDuration,
  },
  { flags: '--witnesses <count>', description: 'fail unless this many vouch for every entry', parse: parseCount },
  {
    flags: '--witness <key>',
    description: 'count only the cosignatures of this node, and fail on an entry that lacks them',
    repeats: true,
    parse: parseKey,
  },
  {
    flags: '--after <export>',
    description: 'fail unless the logs go on from this earlier export or its receipt. Give several oldest first',
    repeats: true,
  },
]
