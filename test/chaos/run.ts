import { mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { messageOf } from '../../src/util/errors.ts'
import { Dice } from '../sim/random.ts'
import { checkCollected, checkDiagnostics, checkLogs, checkRest, checkStarts } from './checks.ts'
import { Gauges } from './gauges.ts'
import { planStorm } from './plan.ts'
import { metricsAddress, nodeNames, peerNames, type Site } from './site.ts'
import { Storms } from './storm.ts'
import { User } from './user.ts'

const stormMs = 60_000
const shortestStormMs = 5000
/** A service that has crashed often waits up to a minute for its next start. */
const restMs = 90_000
const slowCalmMs = 20_000

export class Violation extends Error {
  constructor(readonly problems: string[]) {
    super(problems.join('\n'))
  }
}

/** Rounds of a storm and a calm. Each step throws a `Violation` if a check fails. */
export class Run {
  readonly elder: string
  readonly storms: Storms
  readonly user: User
  readonly gauges: Gauges
  /** For each round, from the end of its faults until all was at rest. */
  readonly calmsMs: number[] = []
  /** What the calm is still waiting for. */
  unmet: string[] = []
  private lastUnmet = ''
  private readonly story: string[] = []

  constructor(
    private readonly site: Site,
    private readonly seed: number,
    private readonly signal: AbortSignal,
  ) {
    const note = (text: string) => void this.story.push(`${new Date().toISOString()} ${text}\n`)
    this.elder = peerNames[seed % peerNames.length]
    this.storms = new Storms(site, note)
    this.user = new User(site.dir, site.peers, note)
    this.gauges = new Gauges(site.host(this.elder).node, metricsAddress)
  }

  async play(forMs: number, onRound: (waitedFor?: string) => void) {
    const seeds = new Dice(this.seed)
    await this.user.anchor()
    await this.rest()
    const endMs = performance.now() + forMs
    const playing = new AbortController()
    const watching = this.watch(playing.signal)
    try {
      do {
        onRound(await this.round(seeds, Math.min(stormMs, endMs - performance.now())))
      } while (endMs - performance.now() > shortestStormMs)
    } finally {
      playing.abort()
      await watching
    }
  }

  /** Deletes everything, and checks every log. Resolves with the number of entries. */
  async finish() {
    const { nodes, peers, dir } = this.site
    await this.user.tidy(true)
    await this.rest(() => nodes.flatMap(checkCollected))
    let entries = 0
    let exports = 0
    // A witness may be a few seconds behind.
    await this.until(async () => {
      const folder = join(dir, `export-${exports++}`)
      await peers[0].ok('audit', 'export', folder)
      const found = await checkLogs(peers[0], folder, nodeNames, this.user.works)
      entries = found.entries
      return found.problems
    }, 15_000)
    return entries
  }

  /** Writes down what was done and what each node says, and returns the folder. */
  async keepEvidence() {
    const dir = mkdtempSync(join(tmpdir(), 'berth-chaos-evidence-'))
    writeFileSync(join(dir, 'story.txt'), this.story.join(''))
    for (const node of this.site.nodes) {
      const log = await node.log().catch(() => [])
      const views = await Promise.all([node.workloads(), node.instances(), node.decisions()]).catch(messageOf)
      writeFileSync(join(dir, `${node.name}.diagnostics`), node.diagnostics())
      writeFileSync(join(dir, `${node.name}.jsonl`), log.map((entry) => `${JSON.stringify(entry)}\n`).join(''))
      writeFileSync(join(dir, `${node.name}.json`), JSON.stringify(views, null, 1))
    }
    return dir
  }

  /** If the calm was slow to come, resolves with the last thing that it waited for. */
  private async round(seeds: Dice, forMs: number) {
    const faults = planStorm(new Dice(seeds.word()), nodeNames, this.elder, forMs)
    const acting = this.user.act(new Dice(seeds.word()), forMs, this.signal)
    const blowing = this.storms.blow(faults, forMs, this.signal).then(() => performance.now())
    const [calmSinceMs] = await Promise.all([blowing, acting])
    await this.rest()
    const calmMs = performance.now() - calmSinceMs
    this.calmsMs.push(calmMs)
    const waitedFor = calmMs > slowCalmMs ? this.lastUnmet : undefined
    await this.user.tidy(false)
    await this.rest()
    return waitedFor
  }

  private rest(more: () => string[] = () => []) {
    const { nodes, peers, hosts } = this.site
    return this.until(async () => {
      const problems = [...(await checkRest(nodes, peers, this.user.works)), ...more()]
      // The engines are asked last, since that is costly.
      if (problems.length > 0) return problems
      return (await Promise.all(hosts.map(({ engine, node }) => engine.checkContainers(node)))).flat()
    }, restMs)
  }

  /** Waits for a check to pass, and meanwhile holds the nodes to what must always be so. */
  private async until(check: () => Promise<string[]>, withinMs: number) {
    const { site, user, signal } = this
    for (const endMs = performance.now() + withinMs; ; await delay(1000, undefined, { signal })) {
      this.unmet = await check().catch((error: unknown) => [messageOf(error)])
      this.lastUnmet = this.unmet[0] ?? this.lastUnmet
      if (this.unmet.length > 0 && performance.now() < endMs) continue
      const problems = [
        ...user.works.flatMap((work) => checkStarts(work, (node) => site.host(node).supervisorKills)),
        ...site.nodes.flatMap(checkDiagnostics),
        ...site.deaths,
        ...user.surprises,
        ...this.storms.surprises,
        ...this.unmet.map((problem) => `after ${withinMs / 1000} s of calm: ${problem}`),
      ]
      if (problems.length > 0) throw new Violation(problems)
      return
    }
  }

  private async watch(signal: AbortSignal) {
    while (!signal.aborted) {
      await this.gauges.sample()
      await delay(2000, undefined, { signal }).catch(() => {})
    }
  }
}
