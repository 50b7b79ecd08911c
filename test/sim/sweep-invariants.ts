import type { Entry } from '../../src/audit/entry.ts'
import type { InstanceView } from '../../src/model/views.ts'
import type { Process } from './runtime.ts'
import type { World } from './world.ts'

/** The promises about jobs whose slots are capped, combined, or restarted one by one. Slots go by their labels. */
export class SweepInvariants {
  private readonly versions = new Set<string>()
  /** How often the user has restarted each `UID/SLOT`, and each `UID` as a whole. */
  private readonly grants = new Map<string, number>()
  /** For each `UID/SLOT`, the decisions that an owner has recorded as a success. */
  private readonly successes = new Map<string, Set<unknown>>()
  /** What each decision really ran. An owner that finds one whose combination has left the matrix names it by its hash. */
  private readonly combinations = new Map<unknown, string>()

  constructor(private readonly world: World) {}

  restarted(version: string, uid: string, slots: string[] | undefined): void {
    if (this.versions.has(version)) return
    this.versions.add(version)
    for (const key of slots?.map((slot) => `${uid}/${slot}`) ?? [uid])
      this.grants.set(key, (this.grants.get(key) ?? 0) + 1)
    if (slots) this.world.reach('some slots restarted')
  }

  restartsOf(uid: string | undefined, slot: string): number {
    return (this.grants.get(`${uid}`) ?? 0) + (this.grants.get(`${uid}/${slot}`) ?? 0)
  }

  logged({ type, uid, slot, slotLabel, decision, outcome, exitCode }: Entry): void {
    const ran = this.combinations.get(decision)
    if (type !== 'decision.ended' || !ran || outcome !== 'Exited' || exitCode !== 0) return
    if (slotLabel !== ran && !slot?.startsWith(String(slotLabel))) this.world.fail(`${ran} is logged as ${slotLabel}`)
    const key = `${uid}/${ran}`
    this.successes.set(key, (this.successes.get(key) ?? new Set()).add(decision))
  }

  started({ launch: { env } }: Process, uid: string | undefined, parallel = Number.POSITIVE_INFINITY): void {
    const { BERTH_WORKLOAD: name, BERTH_SLOT: slot } = env
    const fail = (why: string) => this.world.fail(`slot ${slot} of ${name} ${why}`, name)
    if (Number.isFinite(parallel) && this.world.processes(name).length > parallel)
      fail(`starts although ${parallel} run, which is all that "parallel" allows`)
    if (!slot.includes('=')) return
    this.combinations.set(env.BERTH_DECISION, slot)
    for (const [variable, value] of slot.split(',').map((pair) => pair.split('=')))
      if (env[variable] !== value) fail(`has ${variable}=${env[variable]}`)
    if ((this.successes.get(`${uid}/${slot}`)?.size ?? 0) > this.restartsOf(uid, slot))
      fail('has succeeded, and starts again although nobody restarted it')
  }

  /** At rest. `shown` are the instances that are listed as successes. */
  whyUntrue(uid: string, slots: string[], shown: InstanceView[]): string | undefined {
    const foreign = shown.find(({ slot, id }) => !this.successes.get(`${uid}/${slot}`)?.has(id))
    if (foreign) return `slot ${foreign.slot} shows a success that is not its own`
    const isKept = (slot: string) => this.successes.has(`${uid}/${slot}`) && this.restartsOf(uid, slot) === 0
    const lost = slots.find((slot) => isKept(slot) && !shown.some((one) => one.slot === slot))
    return lost && `slot ${lost} has lost its result`
  }
}
