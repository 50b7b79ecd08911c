import { exportLogs } from '../audit/export.ts'
import { log } from '../audit/log.ts'
import { check, prove } from '../audit/prove.ts'
import { prune } from '../audit/prune.ts'
import { report } from '../audit/report.ts'
import { verify } from '../audit/verify.ts'
import { why } from '../audit/why.ts'
import type { Group } from '../command.ts'

export const command: Group = {
  usage: 'audit',
  summary: 'Read, export and verify the logs',
  examples: ['berth audit why web', 'berth audit export ./audit', 'berth audit verify ./audit'],
  commands: [log, why, exportLogs, verify, report, prove, check, prune],
}
