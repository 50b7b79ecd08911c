import type { Receipt } from '../../audit/receipt.ts'
import { summarize } from '../../audit/summary.ts'
import type { Verdict } from '../../audit/verdict.ts'
import { replaceFile } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'
import { type Command, exit } from '../command.ts'
import { printTable } from '../table.ts'
import { note, print, printJson } from '../terminal.ts'
import { meshFlag } from './flags.ts'
import { shortName } from './report-tables.ts'
import { fetchBundle, verifySource } from './sources.ts'
import { type VerifyFlags, verifyFlags } from './verify-flags.ts'

export function caveatLines(caveats: string[]): string[] {
  return caveats.length === 0 ? [] : ['Not vouched for:', ...caveats.map((caveat) => `  ${caveat}`)]
}

/** Why it failed, if it did, and the caveats unless there are problems. */
export function findingsOf(verdict: Verdict): string[] {
  const { headline, problems, caveats } = summarize(verdict)
  const findings = problems.length > 0 ? problems.map((problem) => `  ${problem}`) : caveatLines(caveats)
  return verdict.ok ? findings : [headline, ...findings]
}

/** It may replace the receipt that was given with `--after`, which must not be lost halfway. */
async function saveReceipt(path: string, receipt: Receipt): Promise<void> {
  const { formatReceipt } = await import('../../audit/receipt.ts')
  try {
    await replaceFile(path, formatReceipt(receipt), { draft: `${path}.${process.pid}.tmp` })
  } catch (cause) {
    throw new BerthError('invalid', `cannot write the receipt to ${path}: ${messageOf(cause)}`, { cause })
  }
}

export const verify: Command<VerifyFlags & { mesh?: string; receipt?: string }, [dir?: string]> = {
  usage: 'verify [dir]',
  summary: "Check an export, or this node's own log",
  details:
    "It checks chains, roots, signatures, witnesses' checkpoints, references between logs and the protocol's rules. " +
    'It exits with 1 and names the first bad entry of each log. Otherwise it says how far each log is complete, ' +
    'and what it could not vouch for. An export needs no daemon and no network.',
  options: [
    meshFlag,
    ...verifyFlags,
    { flags: '--receipt <file>', description: 'if it passes, save a small file that stands in for it in --after' },
  ],
  examples: [
    'berth audit verify',
    'berth audit verify ./audit --mesh 5f0c3a9be1d24c7788a6b0f2d93e41c5 --strict --max-age 1d',
    'berth audit verify ./2027 --after 2026.receipt --receipt 2027.receipt',
  ],
  async run({ client, json }, { receipt: receiptPath, ...flags }, dir) {
    const own = dir === undefined ? await fetchBundle(client, { own: true, publish: true }) : undefined
    const { verdict, receipt } = await (own
      ? verifySource(own, { ...flags, mesh: flags.mesh ?? own.mesh, partial: true })
      : verifySource(dir as string, flags))
    if (receiptPath !== undefined) {
      if (receipt) await saveReceipt(receiptPath, receipt)
      else note(`${receiptPath} is not written, since only an export that passes gets a receipt.`)
    }
    if (json) printJson(verdict)
    else {
      const { headline, logs } = summarize(verdict)
      if (logs.length > 0) {
        printTable(logs, {
          LOG: ({ name }) => shortName(name),
          ENTRIES: ({ entries }) => entries,
          'COMPLETE UP TO': ({ complete }) => complete,
          'WITNESSED BY': ({ witnesses }) => witnesses,
        })
      }
      for (const line of [...(verdict.ok ? [headline] : []), ...findingsOf(verdict)]) print(line)
    }
    return verdict.ok ? exit.done : exit.failed
  },
}
