import { describe, test } from 'vitest'
import { chapters } from './scenarios/index.ts'

for (const [chapter, scenarios] of Object.entries(chapters)) {
  describe(chapter, () => {
    for (const [name, scenario] of Object.entries(scenarios)) test(name, scenario)
  })
}
