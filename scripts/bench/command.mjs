import { spawnSync } from 'node:child_process'
import { program } from '../../dist/cli/demo/local-node.js'
import { nowMs, quantile } from './starts.mjs'

function timeOf(args) {
  const beganMs = nowMs()
  const { status, stderr } = spawnSync(process.execPath, args)
  if (status !== 0) throw new Error(`node ${args.join(' ')} failed: ${stderr}`)
  return nowMs() - beganMs
}

/** `berth ps` of ten instances, in turn with `node -e 0`. */
export async function ps(berth, _options, bell) {
  await Promise.all([bell.rung(10), berth.submit({ name: 'listed', argv: bell.argv, count: 10 })])
  const pairs = Array.from({ length: 41 }, () => [
    timeOf([program, 'ps', '--dir', berth.nodes[0].dir]),
    timeOf(['-e', '0']),
  ])
  await berth.remove('listed')
  const [psMs, nodeMs] = [0, 1].map((at) =>
    quantile(
      pairs.map((pair) => pair[at]),
      0.5,
    ),
  )
  return { psMs, nodeMs }
}
