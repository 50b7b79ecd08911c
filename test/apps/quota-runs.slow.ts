import { test } from 'vitest'
import { runUnderQuota } from '../sim/quota-runs.ts'
import { Stage } from '../sim/stage.ts'

const seeds = (count: number): number[] => Array.from({ length: count }, (_, at) => at + 2)

test.for(seeds(10))('a team that acts at random never passes its quota (seed %i)', (seed) =>
  runUnderQuota(new Stage(seed), false),
)

test.for(seeds(28))('after random faults the peers count what runs (seed %i)', (seed) =>
  runUnderQuota(new Stage(seed), true),
)
