// What `berthd/audit` exports. Nothing here needs a daemon, libp2p or Level.

export { BerthError } from '../util/errors.ts'
export { type Bundle, describeProblem, type LogFiles, type Problem } from './bundle.ts'
export { type Checkpoint, openCheckpoint } from './checkpoint.ts'
export { type Entry, leafOf } from './entry.ts'
export { verifyConsistency, verifyInclusion } from './merkle.ts'
export { openExport } from './open-export.ts'
export { checkProof, type Proved } from './proof.ts'
export { formatReceipt, parseReceipt, type Receipt } from './receipt.ts'
export { summarize, type VerdictSummary } from './summary.ts'
export type { Demands, LogSummary, Verdict, VerifyOptions } from './verdict.ts'
export { verifyExport, verifyWithReceipt } from './verify.ts'
