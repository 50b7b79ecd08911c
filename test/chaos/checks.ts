// Each check returns what is wrong. The truth is what workloads wrote down and what /proc shows, never a node's word.
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import type { WorkloadView } from '../../src/model/views.ts'
import { listFolder, readText } from '../../src/system/files.ts'
import type { Entry, TestNode } from '../support/node.ts'
import type { Work } from './user.ts'

const linesOf = (path: string) => (readText(path) ?? '').split('\n').slice(0, -1)
const countOf = <T>(items: T[], item: T) => items.filter((other) => other === item).length

/** What must hold at every moment. */
export function checkStarts({ name, kind, onLost, tries = 1, tally }: Work, supervisorKills: (node: string) => number) {
  const problems: string[] = []
  const starts = tally.starts()
  const [slots, decisions, nodes] = (['slot', 'decision', 'node'] as const).map((key) =>
    starts.map((start) => start[key]),
  )
  for (const { slot, node } of onLost === 'replace' ? [] : tally.overlaps()) {
    problems.push(`slot ${slot} started on ${node} while another copy was alive`)
  }
  for (const id of kind === 'job' ? new Set(decisions) : []) {
    if (countOf(decisions, id) > 1) problems.push(`decision ${id} was started ${countOf(decisions, id)} times`)
  }
  for (const slot of kind === 'job' && onLost === 'wait' ? new Set(slots) : []) {
    if (countOf(slots, slot) > tries)
      problems.push(`slot ${slot} was started ${countOf(slots, slot)} times of ${tries}`)
  }
  for (const node of kind === 'system' ? new Set(nodes) : []) {
    if (countOf(nodes, node) > 1 + supervisorKills(node)) problems.push(`it was restarted on ${node} for no reason`)
  }
  const last = new Map<string, number>()
  for (const [slot, token] of onLost === 'fence'
    ? linesOf(join(tally.dir, 'tokens')).map((line) => line.split(' '))
    : []) {
    if (!(Number(token) >= (last.get(slot) ?? 1))) problems.push(`the fencing token of slot ${slot} fell to ${token}`)
    last.set(slot, Number(token))
  }
  return problems.map((problem) => `${name}: ${problem}`)
}

/** Bugs that daemons and supervisors own up to. */
export function checkDiagnostics(node: TestNode) {
  const crash = readText(join(node.dir, 'supervisor/last-crash.txt'))
  return [...node.errors(), ...(crash === undefined ? [] : [`its supervisor crashed: ${crash}`])].map(
    (line) => `${node.name}: ${line}`,
  )
}

/** What must come to hold once the faults have stopped. */
export async function checkRest(nodes: TestNode[], peers: TestNode[], works: Work[]) {
  const problems: string[] = []
  const pictures: WorkloadView[][] = []
  for (const peer of peers) {
    for (const { name, ready, reason } of await peer.nodes()) {
      if (!ready) problems.push(`${peer.name} says that ${name} is not ready: ${reason}`)
    }
    for (const { id, workload } of await peer.client.call('GET /v1/decisions', { query: { unsettled: true } })) {
      problems.push(`${workload}: ${peer.name} has not settled ${id}`)
    }
    pictures.push(await peer.workloads())
  }
  const copies = nodes.flatMap((node) => node.processes().map((copy) => ({ ...copy, node: node.name })))
  for (const work of works) {
    const views = pictures.map((picture) => picture.find(({ name }) => name === work.name))
    const own = copies.filter(({ workload }) => workload === work.name)
    const problem = disagreement(views) ?? unrest(work, views[0], own, nodes.length)
    if (problem) problems.push(`${work.name}: ${problem}`)
  }
  return problems
}

function disagreement(views: (WorkloadView | undefined)[]) {
  const gists = views.map((view) => view && [view.uid, view.generation, view.owner, view.epoch, view.spec])
  if (gists.every((gist) => isDeepStrictEqual(gist, gists[0]))) return undefined
  return `the peers disagree: ${JSON.stringify(gists.map((gist) => gist?.slice(0, -1)))}`
}

function unrest(work: Work, view: WorkloadView | undefined, copies: Copy[], hosts: number) {
  const running = `${copies.map(({ slot, node }) => `slot ${slot} on ${node}`).join(', ') || 'nothing'} runs`
  if (!view) {
    if (work.generation > 0 && !work.deletion) return 'it was confirmed, and is gone'
    return copies.length > 0 ? `it is gone, and ${running}` : undefined
  }
  const { conditions } = view.status
  const is = (type: string) => conditions.some((found) => found.type === type && found.status === 'True')
  const state = `${conditions[0]?.reason}, "${conditions[0]?.message}", and ${running}`
  if (view.deleting || work.deletion === 'confirmed') return `it was deleted, and is listed: ${state}`
  if (view.generation < work.generation) return `generation ${work.generation} was confirmed, and is lost`
  const wanted = work.kind === 'system' ? hosts : Number(view.spec.replicas)
  if (work.kind === 'job') {
    if (copies.length > 0 || is('Progressing') || is('Complete') === is('Failed')) return `it has not ended: ${state}`
    const ended = new Set(linesOf(join(work.tally.dir, 'ends')))
    const succeeded = work.exitCode === 0 && ended.size === wanted
    return is('Complete') && !succeeded ? 'it is called complete, and did not succeed' : undefined
  }
  const slots = new Set(copies.map(({ slot }) => slot))
  if (!is('Ready') || copies.length !== wanted || slots.size !== wanted) return `it wants ${wanted} copies: ${state}`
  const version = (view.spec.env as { VERSION?: string } | undefined)?.VERSION
  const isOld = ({ pid }: Copy) => !readText(`/proc/${pid}/environ`)?.includes(`VERSION=${version}\0`)
  return version !== undefined && copies.some(isOld) ? `a copy is of an old version: ${state}` : undefined
}

type Copy = { pid: number; slot: string; node: string }

/** Once everything has been deleted. */
export function checkCollected({ name, dir }: TestNode) {
  return ['work', 'output'].flatMap((folder) =>
    listFolder(join(dir, folder)).map((id) => `${name} still has ${folder}/${id}`),
  )
}

/** Judges an export by the verifier, and against what really started. */
export async function checkLogs(asker: TestNode, dir: string, names: string[], works: Work[]) {
  const { mesh } = await asker.client.call('GET /v1/self')
  const { stdout, stderr } = await asker.cli('audit', 'verify', dir, '--mesh', mesh, '--json')
  const verdict = JSON.parse(stdout || JSON.stringify({ problems: [stderr], caveats: [] }))
  const problems = [...verdict.problems, ...verdict.caveats].map((found) => `verify: ${JSON.stringify(found)}`)
  const facts = new Set<string>()
  let entries = 0
  for (const name of names) {
    const log: Entry[] = linesOf(join(dir, name, 'events.jsonl')).map((line) => JSON.parse(line))
    if (log.length === 0) problems.push(`the export lacks the log of ${name}`)
    entries += log.length
    // Every command here can be run.
    for (const { workload, reason, final } of log) {
      if (reason === 'StartFailed' && final) problems.push(`${workload}: a start that failed on ${name} cost it a try`)
    }
    for (const { type, decision, node } of log) facts.add(`${type} ${decision} ${node ?? name}`)
  }
  for (const { name, tally } of works) {
    for (const { decision, node } of tally.starts()) {
      for (const type of ['decision.made', 'place.accepted']) {
        if (!facts.has(`${type} ${decision} ${node}`))
          problems.push(`${name}: ${decision} ran on ${node} with no ${type}`)
      }
      if (!['instance.exited', 'instance.fenced'].some((type) => facts.has(`${type} ${decision} ${node}`))) {
        problems.push(`${name}: ${decision} ran on ${node}, whose log has no end for it`)
      }
    }
  }
  return { problems, entries }
}
