import { describeEntry } from '../../audit/describe.ts'
import { limits } from '../../model/limits.ts'
import { BerthError } from '../../util/errors.ts'
import { type Command, exit } from '../command.ts'
import { parseWhole, readInput } from '../input.ts'
import { print, printJson } from '../terminal.ts'
import { meshFlag } from './flags.ts'
import { caveatLines } from './verify.ts'

export const prove: Command<object, [index: string]> = {
  usage: 'prove <index>',
  summary: "Print a proof that one entry is in this node's log",
  details: "It shows nothing of the other entries. It is a c2sp.org/tlog-proof, with the witnesses' cosignatures.",
  examples: ['berth audit prove 7 > entry.proof'],
  async run({ client, json }, _, index) {
    const answer = await client.call('GET /v1/audit/proofs/:index', { params: { index: parseWhole(index) } })
    if (json) printJson(answer)
    else process.stdout.write(answer.proof)
  },
}

export const check: Command<{ roster?: string; mesh?: string }, [file: string]> = {
  usage: 'check <file>',
  summary: 'Check the proof of one entry',
  details: 'It needs no daemon. Only a roster shows that the keys which signed are those of members.',
  options: [{ flags: '--roster <file>', description: "the file _roster of one of the mesh's exports" }, meshFlag],
  examples: ['berth audit check entry.proof --roster ./audit/_roster --mesh 5f0c3a9be1d24c7788a6b0f2d93e41c5'],
  async run({ json }, options, file) {
    const { checkProof } = await import('../../audit/proof.ts')
    const text = (await readInput(file, 2 * limits.entryBytes)).toString()
    const roster =
      options.roster === undefined ? undefined : (await readInput(options.roster, limits.exportTextBytes)).toString()
    try {
      const proved = checkProof(text, { mesh: options.mesh, roster })
      const { entry, name, witnesses, caveats } = proved
      if (json) printJson({ ok: true, ...proved })
      else {
        const by = witnesses.join(', ') || 'nobody'
        if (proved.membership) print(`OK: entry ${entry.index} is in the log of ${name}, witnessed by ${by}.`)
        else
          print(
            `OK, but no membership is proved: entry ${entry.index} is in a log of the key ${name}, cosigned by ${by}.`,
          )
        print(`  ${entry.time}  ${describeEntry(entry)}`)
        for (const line of caveatLines(caveats)) print(line)
      }
      return exit.done
    } catch (error) {
      if (!(error instanceof BerthError)) throw error
      if (json) printJson({ ok: false, message: error.message })
      else print(`FAILED: ${file}: ${error.message}`)
      return exit.failed
    }
  },
}
