import { decisions } from './decisions.ts'
import { hosts } from './hosts.ts'
import { leases } from './leases.ts'
import { ownership } from './ownership.ts'
import { rollouts } from './rollouts.ts'
import { scheduling } from './scheduling.ts'

export const chapters = { decisions, hosts, ownership, leases, scheduling, rollouts }
