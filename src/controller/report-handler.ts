import type { Catalog } from '../catalog/catalog.ts'
import type { Claims } from '../catalog/claims.ts'
import { verifyPlacement } from '../catalog/placement.ts'
import type { Repairs } from '../catalog/repairs.ts'
import type { Results } from '../catalog/results.ts'
import type { Roster } from '../mesh/roster.ts'
import type { NodeId } from '../model/node.ts'
import type { Report } from '../model/report.ts'
import { roundOf, slotLabel, templateIn, type Workload } from '../model/workload.ts'
import { type Decision, isLive } from '../protocol/decision.ts'
import { type Epoch, sameEpoch, trustOwnEpoch } from '../protocol/epoch.ts'
import { steadyMs } from '../scheduler/copies.ts'
import { kindOf } from '../scheduler/kinds/index.ts'
import type { Store } from '../store/store.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import type { Environment } from '../util/environment.ts'
import { hasCode } from '../util/errors.ts'
import type { About } from '../wire/frames.ts'
import type { News } from '../wire/methods.ts'
import { type MessageSigner, toBase64 } from '../wire/signing.ts'
import type { Census } from './census.ts'
import type { Decisions } from './decisions.ts'
import type { ImagePins } from './image-pins.ts'
import type { Ownership } from './ownership.ts'
import { type NewDecision, type Transitions, withReport } from './transitions.ts'

export interface ReportHandlerParts {
  env: Environment
  store: Store
  roster: Roster
  messageSigner: MessageSigner
  catalog: Catalog
  claims: Claims
  results: Results
  repairs: Repairs
  decisions: Decisions
  transitions: Transitions
  ownership: Ownership
  census: Census
  imagePins: ImagePins
}

type ReportWithEvidence = News['reports'][number]

/** Turns what a host says into events for its decisions. Every report comes in here, whether pushed or asked for. */
export class ReportHandler {
  constructor(private readonly parts: ReportHandlerParts) {}

  /**
   * Returns whether every report is now recorded here. `asked` is the epoch of the owner's own `status`, if the news
   * answers one.
   */
  learn(node: NodeId, news: News, asked?: Epoch): boolean {
    const { store, roster, catalog, claims, repairs, ownership, decisions, transitions, census } = this.parts
    const { uid } = news
    const epoch = claims.learn(uid, news.claim, roster.member(node)?.role === 'peer')
    if (news.version) repairs.recoverVersion(news.version)
    if (!trustOwnEpoch(ownership.owns(uid), store.epoch(uid), epoch)) return catalog.isGone(uid)
    const workload = catalog.get(uid)
    // A push may be about a decision that has ended since. Only an answer shows what the fenced host has.
    const isAnswer = asked !== undefined && sameEpoch(asked, epoch)
    return store.commitUnder({ uid, epoch }, (tx) => {
      const seen: string[] = []
      const recorded = news.reports.map((report) => {
        if (isAnswer && workload && !decisions.find(report.decision)) this.takeOver(tx, node, workload, report)
        const decision = decisions.get(report.decision)
        if (decision?.node !== node || decision.uid !== uid)
          return !workload || decisions.find(report.decision) !== undefined
        if (isAnswer && isLive(report)) seen.push(decision.slot)
        if (report.image && isLive(report)) this.parts.imagePins.offer(tx, decision, report.image)
        transitions.apply(tx, decision.id, { type: 'report', report: withoutEvidence(report) })
        return true
      })
      if (seen.length > 0 && !(workload && kindOf(workload.origin).slotIsNode)) census.see(tx, seen)
      return recorded.every(Boolean)
    })
  }

  /** What a stand-in makes of an answer, given the last one. It closes nothing and stores nothing. */
  observe(node: NodeId, workload: Workload, { reports }: News, before: Decision[]): Decision[] {
    const last = new Map(before.map((decision) => [decision.id, decision]))
    return reports.flatMap((report) => {
      const found = this.decisionOf(node, workload, report)
      if (!found) return []
      // What it first sees counts as steady, which spares each workload a second plan. As the owner it would count afresh.
      const ageMs = this.parts.store.age() - (last.has(found.id) ? 0 : steadyMs)
      const known = withReport({ ...last.get(found.id), ...found }, withoutEvidence(report), ageMs)
      return { ...known, state: 'adopted' as const, entry: { index: 0, hash: '' } }
    })
  }

  private takeOver(tx: FencedTransaction, node: NodeId, workload: Workload, report: ReportWithEvidence): void {
    const found = this.decisionOf(node, workload, report)
    if (!found || !report.evidence) return
    this.parts.transitions.takeOver(tx, found, toBase64(report.evidence))
    if (workload.origin.scheduled && found.round >= roundOf(workload)) {
      this.parts.results.decide(tx, [Number(found.slot)], 0, found.zone)
    }
  }

  /** Rebuilds another owner's decision from the host's evidence. */
  private decisionOf(node: NodeId, workload: Workload, report: ReportWithEvidence): NewDecision | undefined {
    const { env, store, roster } = this.parts
    const { uid, name, origin } = workload
    const about = this.verify(node, uid, report)
    if (!about) return undefined
    const { slot, round, generation, template, zone } = about
    const needs = templateIn(workload, template)?.needs
    return {
      id: report.decision,
      uid,
      workload: name,
      node,
      slot,
      round,
      try: about.try,
      generation,
      template,
      zone,
      slotLabel: slotLabel(workload, slot, (host) => roster.nameOf(host)),
      needs: needs ?? { resources: {}, ports: [], exclusive: false, system: origin.kind === 'system' },
      epoch: store.epoch(uid),
      job: origin.kind === 'job',
      madeAt: env.clock.wall(),
    }
  }

  /** Bad evidence discredits its own report alone. */
  private verify(node: NodeId, uid: string, { decision, evidence }: ReportWithEvidence): About | undefined {
    try {
      return evidence && verifyPlacement(this.parts, node, evidence, { uid, decision })?.about
    } catch (error) {
      if (hasCode(error, 'malformed', 'forged', 'other-mesh', 'unsupported-version')) return undefined
      throw error
    }
  }
}

function withoutEvidence({ evidence: _, ...report }: ReportWithEvidence): Report {
  return report
}
