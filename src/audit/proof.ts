import { isWitness, type NodeId } from '../model/node.ts'
import { BerthError } from '../util/errors.ts'
import { verifyStrictly } from '../wire/keys.ts'
import {
  type Checkpoint,
  formatCheckpoint,
  fromBase64,
  hashFromBase64,
  hexToBase64,
  openCheckpoint,
} from './checkpoint.ts'
import { type Entry, leafOf, parseEntry } from './entry.ts'
import { withContext } from './error-context.ts'
import { plainText } from './lines.ts'
import { verifyInclusion } from './merkle.ts'
import { ExportRoster } from './roster.ts'

// The proof of one entry: c2sp.org/tlog-proof.

const format = 'c2sp.org/tlog-proof@v1'

export function formatProof(line: Uint8Array, index: number, hashes: string[], checkpoint: Checkpoint): string {
  const lines = [format, `extra ${Buffer.from(line).toString('base64')}`, `index ${index}`, ...hashes.map(hexToBase64)]
  return `${lines.join('\n')}\n\n${formatCheckpoint(checkpoint)}`
}

export interface Proved {
  entry: Entry
  mesh: string
  node: NodeId
  /** Names where there is a roster, and keys otherwise. */
  name: string
  witnesses: string[]
  /** Whether a roster showed that those keys are members'. */
  membership: boolean
  caveats: string[]
}

/** Throws a `BerthError` unless the entry is in a log that its node signed. `roster` is the text of an export's. */
export function checkProof(text: string, trusted: { mesh?: string; roster?: string } = {}): Proved {
  const { entry, checkpoint } = openProof(text)
  const { mesh, node, cosignatures } = checkpoint
  if ((trusted.mesh ?? mesh) !== mesh) throw new BerthError('other-mesh', `it is of mesh ${mesh}, not ${trusted.mesh}`)
  const { roster } = trusted
  const members = roster === undefined ? undefined : withContext('the roster', () => new ExportRoster(roster, mesh))
  if (members && !members.get(node)) throw new BerthError('stranger', 'its node is not in the roster')
  const nameOf = (id: NodeId): string => members?.nameOf(id) ?? id
  const counts = (id: NodeId): boolean => {
    const member = members?.get(id)
    return id !== node && (!members || (member !== undefined && isWitness(member) && !members.isOut(id)))
  }
  const witnesses = [...new Set(cosignatures.map(({ witness }) => witness))].filter(counts).map(nameOf)
  const caveats = [
    !members && 'it proves no membership, since anyone can make keys that name a mesh. Give --roster',
    !trusted.mesh && 'the mesh id is taken from the proof itself. Give the one that you trust with --mesh',
    witnesses.length === 0 && 'no witness has cosigned it, so its node could still rewrite it',
    members?.isOut(node) && 'its node is out of the mesh, and could have signed it since',
  ].filter((caveat) => typeof caveat === 'string')
  return { entry, mesh, node, name: nameOf(node), witnesses, membership: members !== undefined, caveats }
}

function openProof(text: string): { entry: Entry; checkpoint: Checkpoint } {
  const [, first, extra = '', index, hashes = '', note = ''] =
    /^(.+)\nextra (\S+)\nindex (0|[1-9]\d{0,14})\n((?:.{44}\n){0,64})\n([\s\S]+)$/.exec(plainText(text)) ?? []
  if (first !== format) throw new BerthError('malformed', `it is not a ${format} of an entry`)
  const checkpoint = openCheckpoint(verifyStrictly, note)
  const line = fromBase64(extra)
  const entry = parseEntry(line)
  const proof = hashes.split('\n').slice(0, -1).map(hashFromBase64)
  const { size, root } = checkpoint.head
  if (entry?.index !== Number(index) || !verifyInclusion(entry.index, size, leafOf(line), proof, root)) {
    throw new BerthError('forged', 'the entry is not in the log that was signed')
  }
  return { entry, checkpoint }
}
