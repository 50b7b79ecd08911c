import type { Entry } from '../../src/audit/entry.ts'
import type { Role } from '../../src/model/node.ts'
import type { Change } from '../../src/requests/changes/changes.ts'
import { meddleWith, type Pattern } from './frames.ts'
import type { Machine, MachineOptions } from './machine.ts'
import { specOf, World } from './world.ts'

/** Stories by name. Each runs under the same invariants as the random runs. */
export type Scenarios = Record<string, () => Promise<void>>

type Input = Record<string, unknown>

/** A world with the words that stories need. */
export class Stage extends World {
  apply(on: Machine, input: Input, options: { ifGeneration?: number; dryRun?: boolean } = {}) {
    return this.finish(on.berth.changes.apply([specOf(input)], options)).then(([applied]) => applied)
  }

  /** Applies a service, and waits until each replica runs and has proved itself. */
  async deploy(on: Machine, input: Input): Promise<void> {
    await this.apply(on, input)
    await this.until(
      () => this.running(input.name as string).length >= Number(input.replicas ?? 1),
      `${input.name} runs`,
    )
    await this.pass(1500)
  }

  change(on: Machine, name: string, change: Change['do'] | Change) {
    return this.finish(
      on.berth.changes.change(name, (typeof change === 'string' ? { do: change } : change) as Change, {}),
    )
  }

  delete(on: Machine, name: string, force = false) {
    return this.finish(on.berth.changes.delete(name, { force }))
  }

  forget(on: Machine, node: Machine) {
    return this.finish(on.berth.maintenance.forget(node.name, {}))
  }

  get(on: Machine, name: string) {
    return this.finish(on.berth.queries.workload(name))
  }

  exists(on: Machine, name: string): boolean {
    return on.berth.catalog.named(name) !== undefined
  }

  /** Each condition as `True`, or as `False Reason` where the reason says something. */
  async conditions(on: Machine, name: string): Promise<Record<string, string>> {
    const { conditions } = (await this.get(on, name)).status
    return Object.fromEntries(
      conditions.map(({ type, status, reason }) => [type, reason === 'AsExpected' ? status : `${status} ${reason}`]),
    )
  }

  async message(on: Machine, name: string): Promise<string> {
    return (await this.get(on, name)).status.conditions[0].message
  }

  /** The machines on which the workload really runs, once for each copy. */
  running(name: string): string[] {
    return this.processes(name).map(({ machine }) => machine)
  }

  /** The machines on which it has ever started, in order. */
  starts(name: string): string[] {
    return this.invariants.history
      .filter(({ process }) => process.launch.env.BERTH_WORKLOAD === name)
      .map(({ machine }) => machine)
  }

  entries({ name }: Machine, type: string, workload?: string): Entry[] {
    const log = this.invariants.logs.get(name) ?? []
    return log.filter((entry) => entry.type.startsWith(type) && entry.workload === (workload ?? entry.workload))
  }

  /** The states through which the controller has taken the workload's decisions. */
  states(on: Machine, workload: string): string[] {
    return this.entries(on, 'decision.', workload).map(({ type }) => type.slice('decision.'.length))
  }

  logs(on: Machine, type: string, workload?: string): Promise<void> {
    return this.until(() => this.entries(on, type, workload).length > 0, `${on.name} logs ${type}`)
  }

  /** Each of these returns a function that ends it. */
  meddle(pattern: Pattern, fate: () => number[] | undefined): () => void {
    const meddler = meddleWith(pattern, fate)
    this.network.meddlers.add(meddler)
    return () => this.network.meddlers.delete(meddler)
  }

  lose(method: string, part: Pattern['part'], ends: Partial<Pattern> = {}): () => void {
    return this.meddle({ method, part, ...ends }, () => [])
  }

  /** Cuts `side` off from `others`, or from all the rest. */
  split(side: Machine[], others = this.machines.filter((machine) => !side.includes(machine))): () => void {
    this.note('net', `cuts ${side.map(({ name }) => name)} from ${others.map(({ name }) => name)}`)
    return this.network.cut(
      side.flatMap((a) =>
        others.flatMap((b): [string, string][] => [
          [a.name, b.name],
          [b.name, a.name],
        ]),
      ),
    )
  }

  async restart(machine: Machine): Promise<void> {
    machine.crash()
    machine.start()
    await this.until(() => machine.node !== undefined, `${machine.name} is up`)
  }

  /** Calls `look` after every change to what runs. */
  watch(look: () => void): void {
    for (const { runtime } of this.machines) {
      const { onStart, onExit } = runtime
      runtime.onStart = (...args) => [onStart?.(...args), look()]
      runtime.onExit = (...args) => [onExit?.(...args), look()]
    }
  }
}

/** A linked mesh of machines called n1, n2, …, which n1 has founded. */
export async function mesh(...members: (Role | MachineOptions)[]): Promise<[Stage, ...Machine[]]> {
  const stage = new Stage(1)
  const machines = members.map((member, at) =>
    stage.add(`n${at + 1}`, typeof member === 'string' ? { role: member } : member),
  )
  for (const machine of machines) await stage.join(machine, machine === machines[0] ? undefined : machines[0])
  await stage.linked()
  await stage.pass(2000)
  return [stage, ...machines]
}

export const worker = (nodeFile: object): MachineOptions => ({ role: 'worker', nodeFile })
