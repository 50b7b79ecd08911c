import { runtimeContract } from '../contract/runtime.ts'
import { harnessOf, testNode } from './node.ts'

runtimeContract('the supervisor', async () => {
  const node = testNode()
  // A lease is counted from before the start, which must not include the supervisor's own.
  await node.runtime.remove('nothing')
  return harnessOf(node)
})
