import { describe, test } from 'vitest'
import { importTypeScript } from '../../scripts/sim-bundle.mjs'

// As one bundle they run much faster than through vitest's loader.
const { chapters } = (await importTypeScript('test/sim/scenarios/index.ts')) as typeof import('./scenarios/index.ts')

for (const [chapter, scenarios] of Object.entries(chapters)) {
  describe(chapter, () => {
    for (const [name, scenario] of Object.entries(scenarios)) test(name, scenario)
  })
}
