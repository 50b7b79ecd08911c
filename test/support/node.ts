import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { Transport } from '../../src/api/transport.ts'
import { LocalNode, program } from '../../src/cli/demo/local-node.ts'
import { poll } from '../../src/cli/demo/poll.ts'
import type { Applied, DecisionView, InstanceView, NodeView, WorkloadView } from '../../src/model/views.ts'
import { isAlive, signalProcess } from '../../src/supervisor/processes.ts'

export type Spec = { name: string; [field: string]: unknown }
export type Entry = { index: number; type: string; workload?: string; decision?: string; [field: string]: unknown }

const only = (workload?: string) => (item: { workload?: string }) =>
  workload === undefined || item.workload === workload

/** One daemon of a test's cluster. See `LocalNode` for `cli`, `ok`, `begin`, `start`, `kill` and `processes`. */
export class TestNode extends LocalNode {
  /** A killed supervisor leaves cgroups that only another one removes. */
  supervisorWasKilled = false

  /** The output of `berth ARGS --json`, which must succeed. */
  async json<T = unknown>(...args: string[]): Promise<T> {
    const end = args.includes('--') ? args.indexOf('--') : args.length
    return JSON.parse(await this.ok(...args.toSpliced(end, 0, '--json')))
  }

  /** Asks the daemon's socket, and rejects with its `BerthError`. `client` is the typed way. */
  api<T = unknown>(method: string, path: string, body?: unknown) {
    return new Transport(this.dir, 'tester').json(`${method} ${path}`, { body }) as Promise<T>
  }

  apply(spec: Spec) {
    return this.api<Applied>('PUT', `/v1/workloads/${spec.name}`, spec)
  }

  delete(name: string) {
    return this.api('DELETE', `/v1/workloads/${name}`)
  }

  cordon(other: { name: string }, verb: 'cordon' | 'uncordon' = 'cordon') {
    return this.api('POST', `/v1/nodes/${other.name}/${verb}`)
  }

  uncordon(other: { name: string }) {
    return this.cordon(other, 'uncordon')
  }

  async invite(role: string, terms: { scope?: string; uses?: number; ttl?: string } = {}) {
    return (await this.api<{ invite: string }>('POST', '/v1/invites', { role, ...terms })).invite
  }

  nodes() {
    return this.api<NodeView[]>('GET', '/v1/nodes')
  }

  /** How this node sees another. */
  async sees(other: { name: string }) {
    return (await this.nodes()).find(({ name }) => name === other.name)
  }

  async id() {
    return (await this.client.call('GET /v1/self')).id
  }

  workloads() {
    return this.api<WorkloadView[]>('GET', '/v1/workloads')
  }

  async workload(name: string) {
    return (await this.workloads()).find((workload) => workload.name === name)
  }

  async condition(name: string, type: string) {
    return (await this.workload(name))?.status.conditions.find((condition) => condition.type === type)
  }

  async instances(workload?: string) {
    return (await this.api<InstanceView[]>('GET', '/v1/instances')).filter(only(workload))
  }

  async decisions(workload?: string) {
    return (await this.api<DecisionView[]>('GET', '/v1/decisions')).filter(only(workload))
  }

  /** The entries of its own log. */
  async log(workload?: string): Promise<Entry[]> {
    const lines = (await text(await this.client.stream('GET /v1/audit/log'))).split('\n').filter(Boolean)
    return lines.map((line) => JSON.parse(line)).filter(only(workload))
  }

  /** A clean shutdown. Resolves with the exit status. */
  stop() {
    return this.kill('SIGTERM')
  }

  /** Kills the daemon if it runs, and starts it with the same command line. */
  async restart() {
    await this.kill()
    await this.start()
  }

  freeze() {
    this.signal('SIGSTOP')
  }

  thaw() {
    this.signal('SIGCONT')
  }

  /** A supervisor starts soon after its daemon. One that is killed is replaced by the daemon. */
  async signalSupervisor(signal: 'SIGKILL' | 'SIGTERM' | 'SIGSTOP' | 'SIGCONT') {
    const supervisor = await poll(`a supervisor on ${this.name}`, () => this.supervisor(), { timeoutMs: 30_000 })
    this.supervisorWasKilled ||= signal === 'SIGKILL'
    signalProcess(supervisor, signal)
    if (signal === 'SIGKILL') await poll('the supervisor to die', () => !isAlive(supervisor), { timeoutMs: 30_000 })
  }

  /** Has a supervisor clear up after one that was killed, and leave. */
  async superviseOnce() {
    const argv = [join(program, '../../supervisor/main.js'), this.dir]
    const supervisor = spawn(process.execPath, argv, { stdio: ['ignore', 'pipe', 'ignore'] })
    supervisor.stdout.once('data', () => supervisor.kill('SIGTERM'))
    await once(supervisor, 'exit')
  }

  /** What its daemons logged at level error or above, and Node's own reports of a crash. */
  errors() {
    return this.diagnostics()
      .split('\n')
      .filter((line) => /"level":"(error|fatal)"|^Node\.js v\d/.test(line))
  }
}
