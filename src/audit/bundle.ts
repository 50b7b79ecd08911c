import { limits } from '../model/limits.ts'
import { BerthError } from '../util/errors.ts'

/** An export as the verifier reads it: from a folder, or straight from a daemon. */
export interface Bundle {
  /** A line that names the format and the mesh, then each admission, forget and fork record in base64. */
  roster: string
  /** Cosigned checkpoints, one after another. */
  witnessed: string
  logs: LogFiles[]
}

export interface LogFiles {
  folder: string
  key: string
  checkpoint: string
  /** Where a pruned log starts. A whole log has none. */
  start?: string
  /** A chunk may be overwritten once the next is asked for. */
  events(): AsyncIterable<Uint8Array>
}

/** No node's name starts with "_". */
export const fileNames = {
  roster: '_roster',
  witnessed: '_witnessed',
  events: 'events.jsonl',
  checkpoint: 'checkpoint',
  key: 'key',
  start: 'start',
} as const

/** Where two nodes have one name, a log's folder has its node's id after it. */
export function nodeNameOf(folder: string, node: string): string {
  return folder.replace(`-${node}`, '')
}

export const rosterFormat = 'berth-export/v1'
/** Of an export with a pruned log, so that a release which cannot read one says so. */
export const prunedRosterFormat = 'berth-export/v2'

export interface Problem {
  /** A log's folder, or another file of the export. */
  log: string
  /** The first entry that is bad, or may be. */
  index?: number
  message: string
}

/** As in "n2: entry 7 was changed: ...". */
export function describeProblem({ log, index, message }: Problem): string {
  return `${log}: ${index === undefined ? '' : `entry ${index} `}${message}`
}

/** Runs a check, and records its failure as a problem. */
export function collectProblem<T>(problems: Problem[], where: Omit<Problem, 'message'>, check: () => T): T | undefined {
  try {
    return check()
  } catch (error) {
    if (!(error instanceof BerthError)) throw error
    if (problems.length < limits.problemsSought) problems.push({ ...where, message: error.message })
    return undefined
  }
}
