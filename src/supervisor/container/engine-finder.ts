import { engineRequired, engineSilent } from '../../model/engine-warnings.ts'
import type { NodeFile } from '../../model/node-file.ts'
import { messageOf } from '../../util/errors.ts'
import type { Engine } from '../protocol.ts'
import { askEngine, candidateEngines, engineFaults, findEngine } from './engine.ts'

/** An engine that has answered before may only be busy, so it gets longer than one that is being looked for. */
const knownEngineMs = 30_000

export interface EngineStatus {
  answers: boolean
  warning?: string
}

/** Finds this node's container engine, and says whether it still answers. */
export class EngineFinder {
  private readonly candidates: Engine[]
  private finding: Promise<Engine> | undefined
  /** Once an engine has answered it is kept, since it holds the images. */
  found: Engine | undefined

  constructor(private readonly nodeFile: NodeFile) {
    this.candidates = candidateEngines(nodeFile)
  }

  /** Those that a run may use, best first. */
  get engines(): Engine[] {
    return this.found ? [this.found] : this.candidates
  }

  async find(): Promise<Engine> {
    if (this.found) return this.found
    this.finding ??= findEngine(this.candidates).finally(() => {
      this.finding = undefined
    })
    this.found = await this.finding
    return this.found
  }

  async status(): Promise<EngineStatus> {
    try {
      await (this.found ? askEngine(this.found, knownEngineMs) : this.find())
      return { answers: true }
    } catch (error) {
      return { answers: false, warning: this.warningOf(engineFaults(error) ?? [messageOf(error)]) }
    }
  }

  private warningOf(faults: string[]): string | undefined {
    const { allow, containers } = this.nodeFile
    if (this.candidates.length === 0) return undefined
    const sentence = (parts: string[]): string => parts.join('; ').replace(/(?<![.?])$/, '.')
    if (allow.runtimes || containers.engine) return `${engineRequired}: ${sentence(faults)}`
    // A machine with no engine is nothing to warn of, unless its operator asked for one.
    const ofInstalled = faults.filter((fault) => !fault.endsWith(' is not installed'))
    return ofInstalled.length > 0 ? `${engineSilent}: ${sentence(ofInstalled)}` : undefined
  }
}
