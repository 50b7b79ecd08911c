import { limits } from '../model/limits.ts'
import type { NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { compareRanks } from '../util/hash.ts'
import { type Bundle, collectProblem, fileNames, type LogFiles } from './bundle.ts'
import { type CheckedLog, checkLog, type LogCheckParts, type OpenedLog } from './check-log.ts'
import { type Checkpoint, openCheckpoint, verifierKey } from './checkpoint.ts'
import { LogComparison } from './compare-logs.ts'
import { withContext } from './error-context.ts'
import { plainText } from './lines.ts'
import { edgeAt, parseStart } from './log-start.ts'
import { type Receipt, receiptFormat } from './receipt.ts'
import { ExportRoster } from './roster.ts'
import { Signatures } from './signatures.ts'
import { entriesAre, type Verdict, type VerifyOptions } from './verdict.ts'
import { Witnesses } from './witnesses.ts'

/** Checks an export with no daemon and no network. It rejects only if the bundle cannot be read. */
export async function verifyExport(bundle: Bundle, options: VerifyOptions = {}): Promise<Verdict> {
  return (await checkExport(bundle, options)).verdict
}

/** An export that passes gets a receipt, which is the `after` of the next one. */
export async function verifyWithReceipt(
  bundle: Bundle,
  options: VerifyOptions = {},
): Promise<{ verdict: Verdict; receipt?: Receipt }> {
  const { verdict, receipt } = await checkExport(bundle, options)
  return receipt ? { verdict, receipt } : { verdict }
}

/** Only an export that passes has the last two. */
export interface CheckedExport {
  verdict: Verdict
  receipt?: Receipt
  roster?: ExportRoster
}

export async function checkExport(bundle: Bundle, options: VerifyOptions): Promise<CheckedExport> {
  const { mesh, strict = false } = options
  const verdict: Verdict = { ok: false, strict, mesh: undefined, logs: [], problems: [], caveats: [], signatures: 0 }
  const { problems, caveats } = verdict
  const signatures = new Signatures()
  const openRoster = (): ExportRoster => new ExportRoster(bundle.roster, mesh, signatures.verifyNow)
  const members = collectProblem(problems, { log: fileNames.roster }, openRoster)
  if (!members) return { verdict }
  verdict.mesh = members.mesh
  const parts = { members, signatures, options, witnesses: new Witnesses(members, options) }
  const receipt = await new Verification(parts, verdict).run(bundle).finally(() => signatures.close())
  problems.sort((a, b) => compareRanks([a.log, a.index ?? -1], [b.log, b.index ?? -1]))
  problems.splice(limits.problemsShown)
  verdict.ok = problems.length === 0 && !(strict && caveats.length > 0)
  return verdict.ok ? { verdict, receipt, roster: members } : { verdict }
}

class Verification {
  private readonly earlier: Map<NodeId, Receipt['logs'][number]>
  /** Every node whose log is there, good or bad. */
  private readonly present = new Set<NodeId>()

  constructor(
    private readonly parts: LogCheckParts,
    private readonly verdict: Verdict,
  ) {
    this.earlier = new Map(parts.options.after?.logs.map((log) => [log.node, log]))
  }

  async run({ witnessed, logs }: Bundle): Promise<Receipt> {
    const { parts, verdict } = this
    const { members, witnesses, options } = parts
    const { problems, caveats } = verdict
    // A note ends where a line that is no signature follows one that is.
    for (const note of plainText(witnessed).match(/(?:(?!— )[^\n]*\n)*(?:— [^\n]*\n)+|[\s\S]+/g) ?? []) {
      const add = (): void => witnesses.add(withContext('a checkpoint', () => this.open(note)))
      collectProblem(problems, { log: fileNames.witnessed }, add)
    }
    if (logs.length === 0) problems.push({ log: fileNames.roster, message: 'the export holds no log' })
    const signed = new Map<NodeId, CheckedLog>()
    for (const files of logs) {
      const opened = collectProblem(problems, { log: files.folder }, () => this.identify(files))
      if (!opened) continue
      const log = await checkLog(parts, opened)
      verdict.logs.push(log.summary)
      verdict.signatures += log.replay.signatures
      problems.push(...log.problems)
      if (log.signed) signed.set(log.node, log)
    }
    const comparison = new LogComparison(members, signed, verdict, options)
    comparison.run()
    if (!options.mesh)
      caveats.push('the mesh id is taken from the export itself. Give the one that you trust with --mesh')
    const absent = options.partial ? [] : members.all().flatMap(({ id }) => (this.present.has(id) ? [] : id))
    problems.push(...witnesses.unmet(verdict.logs, absent))
    caveats.push(...witnesses.caveats(verdict.logs))
    this.noteMembers(absent)
    if (options.after) this.compareMembers(options.after)
    return this.receiptOf([...signed.values()], comparison)
  }

  private open(note: string): Checkpoint {
    const { members, signatures } = this.parts
    const checkpoint = openCheckpoint(signatures.verifyNow, note)
    if (checkpoint.mesh === members.mesh && members.has(checkpoint.node)) return checkpoint
    throw new BerthError('stranger', 'its node was never admitted to this mesh')
  }

  private identify(files: LogFiles): OpenedLog {
    const { folder, key, checkpoint, start: startText } = files
    const { mesh, node, head } = withContext('its checkpoint', () => this.open(plainText(checkpoint)))
    const name = this.parts.members.nameOf(node)
    if (plainText(key) !== `${verifierKey(mesh, node)}\n`) {
      throw new BerthError('forged', 'its key is not the one that signed its checkpoint')
    }
    if ((folder !== name && folder !== `${name}-${node}`) || this.present.has(node)) {
      throw new BerthError('forged', `the folder holds the log of ${name}, which belongs elsewhere`)
    }
    this.present.add(node)
    const start = startText === undefined ? undefined : withContext('its start', () => edgeAt(parseStart(startText)))
    if (start && start.size > head.size) throw new BerthError('forged', 'its start is past its checkpoint')
    const earlier = this.earlier.get(node)
    const isNew = !earlier && this.parts.options.after?.absent.includes(node) === false
    return { files, node, head, start, earlier, isNew }
  }

  private noteMembers(absent: NodeId[]): void {
    const { members, witnesses } = this.parts
    const note = (caveat: string): void => void this.verdict.caveats.push(caveat)
    for (const { name, node, entries, closed } of this.verdict.logs) {
      const trusted = members.trustedSize(node)
      if (trusted < entries)
        note(`${entriesAre(name, trusted, entries)} past what stands of a node that is out of the mesh`)
      else if (closed && trusted > entries) note(`${entriesAre(name, entries, trusted)} known of, and absent`)
    }
    for (const node of absent) {
      const known = Math.max(witnesses.longest(node), members.isOut(node) ? members.trustedSize(node) : 0)
      const although = known > 0 ? `, although a witness vouches for ${known} of its entries` : ''
      note(`there is no log of ${members.nameOf(node)} that could be checked${although}`)
    }
    for (const { id, name } of members.all()) {
      if (members.forked.has(id)) note(`the log of ${name} forked, so it may have done what no log here shows`)
    }
  }

  /** A mesh never loses a log, a member, a forget or a fork. */
  private compareMembers({ mesh, logs, absent, out, forked }: Receipt): void {
    const { members, options } = this.parts
    const fail = (log: string, message: string): void => void this.verdict.problems.push({ log, message })
    if (mesh !== members.mesh) {
      fail(fileNames.roster, `the earlier export is of another mesh, ${mesh}`)
      return
    }
    for (const { node, name } of options.partial ? [] : logs) {
      if (!this.present.has(node)) fail(name, 'the earlier export has this log, and this one does not')
    }
    const lack = (kind: string, node: NodeId): void =>
      fail(fileNames.roster, `it lacks the ${kind} of ${members.nameOf(node)} that the earlier export has`)
    for (const node of absent) if (!members.has(node)) lack('admission', node)
    for (const node of out) if (!members.isOut(node)) lack('forget', node)
    for (const node of forked) if (!members.forked.has(node)) lack('fork', node)
  }

  private receiptOf(logs: CheckedLog[], { uncomparedFrom, unlisted }: LogComparison): Receipt {
    const { members } = this.parts
    const checked = logs.map(({ node, head: { size, root }, summary: { name, verifiedFrom }, replay }) => ({
      name,
      node,
      size,
      root,
      verifiedFrom,
      uncomparedFrom: uncomparedFrom.get(node),
      state: replay.state(),
    }))
    return {
      format: receiptFormat,
      mesh: members.mesh,
      out: members.all().flatMap(({ id }) => (members.isOut(id) ? id : [])),
      forked: [...members.forked],
      absent: members.all().flatMap(({ id }) => (this.present.has(id) || this.earlier.has(id) ? [] : id)),
      unlisted: [...unlisted.values()],
      // A check of one node's log must not make the chain forget the others.
      logs: [...checked, ...[...this.earlier.values()].filter(({ node }) => !this.present.has(node))],
    }
  }
}
