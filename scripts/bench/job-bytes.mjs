// What each finished job adds to the stores of two peers, by table: npm run bench:store -- bytes [JOBS]
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { LocalNode } from '#dist/cli/demo/local-node'
import { poll } from '#dist/cli/demo/poll'
import { Sandbox } from '#dist/cli/demo/sandbox'
import { LevelDisk } from '#dist/daemon/adapters/level-disk'
import { packedTables } from '#dist/store/pages'

const jobs = Number(process.argv[3] ?? 2000)
if (!Number.isInteger(jobs) || jobs < 100) throw new Error('Usage: npm run bench:store -- bytes [JOBS], at least 100')
const targetBytes = 1500
const atOnce = 10
/** Longer than a node takes to be witnessed, to find itself quiet, and to start packing. */
const restMs = 16_000

process.on('SIGINT', () => process.exit(130)).on('SIGTERM', () => process.exit(143))
const sandbox = new Sandbox('bench', 600_000, (launch, patience) => new LocalNode(launch, patience))

/** Every file of the store but the reserve, which is of a fixed size. @param {LocalNode} node */
function storeBytes({ dir }) {
  const names = readdirSync(join(dir, 'store')).filter((name) => name !== 'reserve')
  return names.reduce(
    (sum, name) => sum + (statSync(join(dir, 'store', name), { throwIfNoEntry: false })?.size ?? 0),
    0,
  )
}

/** @param {string} name */
async function add(name) {
  const invited = await sandbox.nodes[0]?.client.call('POST /v1/invites', { body: { role: 'peer' } })
  const node = await sandbox.prepare({ name, flags: invited ? ['--join', invited.invite] : [] })
  await node.start()
  return node
}

/** @param {LocalNode} owner */
async function runJobs({ client }) {
  for (let from = 0; from < jobs; from += atOnce) {
    const names = Array.from({ length: Math.min(atOnce, jobs - from) }, (_, at) => `job-${from + at}`)
    const body = names.map((name) => ({ name, kind: /** @type {const} */ ('job'), command: ['true'] }))
    await client.call('POST /v1/workloads', { body, timeoutMs: 120_000 })
    for (const name of names) {
      const read = () => client.call('GET /v1/workloads/:name', { params: { name } })
      await poll(`${name} to finish`, async () => (await read()).status.slots.succeeded === 1, sandbox.patience)
    }
  }
}

/** @param {LocalNode} node */
async function bytesByPart(node) {
  const all = storeBytes(node)
  await node.kill('SIGTERM')
  const disk = await LevelDisk.open(join(node.dir, 'store'), false)
  const parts = {
    log: ['log/', 'block/log/', 'tree/log/'],
    mirror: ['mirror/', 'block/mirror/', 'tree/mirror/'],
    ...Object.fromEntries(packedTables.map((table) => [table, [`${table}/`, `page/${table}/`]])),
    'checksum index': ['~'],
  }
  const sizes = Object.entries(parts).map(async ([part, prefixes]) => [part, await disk.bytesUnder(prefixes)])
  const rows = [...(await Promise.all(sizes)), ['all files', all]]
  await disk.close()
  return rows.map(([part, bytes]) => /** @type {const} */ ([String(part), Math.round(Number(bytes) / jobs)]))
}

try {
  const nodes = [await add('owner'), await add('other')]
  await runJobs(/** @type {LocalNode} */ (nodes[0]))
  for (let before = ''; before !== String(nodes.map(storeBytes)); await sleep(restMs))
    before = String(nodes.map(storeBytes))
  const [owner = [], other = []] = await Promise.all(nodes.map(bytesByPart))
  console.log(`Bytes for each of ${jobs} jobs. The target for all files is ${targetBytes}.`)
  console.table(Object.fromEntries(owner.map(([part, bytes], at) => [part, { owner: bytes, other: other[at]?.[1] }])))
  if ([owner, other].some((rows) => (rows.at(-1)?.[1] ?? 0) > targetBytes)) process.exitCode = 1
} finally {
  await sandbox.close()
}
