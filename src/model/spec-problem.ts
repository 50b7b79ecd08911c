/** What a rule finds wrong with a spec. The message follows the path in a sentence. */
export type Problem = [path: (string | number)[], message: string]

export const notWithAttached =
  'does not go with "attached" (run --attached, --all, -i or -t), which is for one run. Remove it'
export const notWithSchedule = 'does not go with "schedule", which runs once for each due time. Remove it'
export const notWithSystem = 'does not go with "kind: system", which runs once on every matching node. Remove it'
export const reservedVariable = 'starts with BERTH_, which Berth sets. Rename it'
