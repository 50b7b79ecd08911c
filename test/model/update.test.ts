import { expect, test } from 'vitest'
import { readWorkloads } from '../../src/model/document/read.ts'

const read = (update: string) => readWorkloads(Buffer.from(`name: a\ncommand: b\nupdate: ${update}\n`), 'a.yaml')

test('percentages are read as they are written', () => {
  const [spec] = read('{ parallel: 10%, maxFailures: 0%, stages: [canary, 1%, 100%] }')
  expect(spec?.update).toMatchObject({ parallel: '10%', maxFailures: '0%', stages: ['canary', '1%', '100%'] })
})

test.for([
  ['{ parallel: 0% }', 'from 1% to 100%'],
  ['{ parallel: 0 }', 'at least 1'],
  ['{ parallel: 2.5% }', 'from 1% to 100%'],
  ['{ maxFailures: 101% }', 'from 0% to 100%'],
  ['{ maxFailures: -1 }', 'update.maxFailures'],
  ['{ stages: [0%] }', 'from 1% to 100%'],
  ['{ stages: [10 %] }', 'from 1% to 100%'],
  ['{ stages: [50%, a=b, 50%] }', 'must be more than 50%'],
  ['{ maxFailures: 1 }\nkind: job', 'is for roll-outs'],
])('%s is refused', ([update = '', why]) => {
  expect(() => read(update)).toThrow(why)
})
