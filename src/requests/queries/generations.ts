import { authorActor, mayCarry } from '../../catalog/authors.ts'
import type { Catalog } from '../../catalog/catalog.ts'
import { isKind, type Records } from '../../mesh/records.ts'
import type { Replication } from '../../mesh/replication.ts'
import type { Roster } from '../../mesh/roster.ts'
import type { Server } from '../../mesh/server.ts'
import { readAuthor } from '../../model/author.ts'
import type { GenerationView } from '../../model/generation-view.ts'
import { isTrusted, mayUse } from '../../model/node.ts'
import { currentRevision, previousRevision } from '../../model/revisions.ts'
import { diffConcealed } from '../../model/spec-diff.ts'
import { archivesOf } from '../../model/template.ts'
import { type Revision, readWorkload, type Version, type Workload } from '../../model/workload.ts'
import { BerthError } from '../../util/errors.ts'
import type { TimeSlicer } from '../../util/time-slicer.ts'
import { listGenerations } from '../../wire/generations.ts'
import { readSigned } from '../../wire/signing.ts'
import { concealed } from '../../wire/statement.ts'
import type { Authorizer } from '../authorizer.ts'
import type { PeerClient } from '../peer-client.ts'

export interface GenerationComponents {
  roster: Roster
  records: Records
  replication: Replication
  catalog: Catalog
  readSlicer: TimeSlicer
  authorizer: Authorizer
  peers: PeerClient
}

interface Kept {
  workload: Workload
  time?: number
  hasFiles: boolean
}

export function serveGenerations({ server, catalog }: { server: Server; catalog: Catalog }): void {
  server.serve(listGenerations, ({ from, body: { uid } }) =>
    server.inTurn(from, async () => {
      const workload = catalog.get(uid)
      const versions = workload && mayUse(from, workload.name) ? catalog.generations.of(workload) : []
      const kept = versions.map(async (one) => {
        const spec = readWorkload({ ...readSigned<Version>(one.sealed), hash: '' }).template?.spec
        const held = await Promise.all((spec ? archivesOf(spec) : []).map((hash) => catalog.files.isHeld(hash)))
        return { ...one, hasFiles: !held.includes(false) }
      })
      return { kept: await Promise.all(kept) }
    }),
  )
}

/** Oldest first, up to the present one. A peer that was away has missed some, so all are asked. */
async function keptOf({ records, peers, readSlicer }: GenerationComponents, present: Workload): Promise<Kept[]> {
  const { uid, version } = present
  const answers = await Promise.all(peers.reachable().map((peer) => peers.ask(peer, listGenerations, { uid })))
  if (answers.every((answer) => !answer)) {
    throw new BerthError('unavailable', 'no peer whose release keeps generations can be reached. See: berth nodes')
  }
  const found = new Map<number, Kept>([[version.generation, { workload: present, hasFiles: true }]])
  await readSlicer.map(
    answers.flatMap((answer) => answer?.kept ?? []),
    ({ sealed, time, hasFiles }) => {
      const record = records.open(sealed)
      const workload = isKind(record, 'workload') ? readWorkload(record) : undefined
      if (workload?.uid !== uid || workload.version.generation > version.generation) return
      const known = found.get(workload.version.generation)
      if (known?.workload.hash === workload.hash) {
        known.hasFiles ||= hasFiles
        if (time !== undefined) known.time = Math.min(time, known.time ?? time)
      } else if (!known || (known.workload !== present && known.workload.hash < workload.hash)) {
        found.set(workload.version.generation, { workload, time, hasFiles })
      }
    },
  )
  return [...found].sort(([a], [b]) => a - b).map(([, kept]) => kept)
}

/** The real values are compared, so any seed will do. */
function shownFields({ template, version: { suspended, cancelled } }: Workload): object {
  return { ...(template && concealed(template.spec, new Uint8Array())), suspended, cancelled }
}

export async function historyOf(components: GenerationComponents, name: string): Promise<GenerationView[]> {
  const { roster, replication, catalog, readSlicer, authorizer } = components
  await replication.refresh()
  const present = authorizer.find(name)
  const kept = await keptOf(components, present)
  return readSlicer.map([...kept.entries()], ([at, { workload, time, hasFiles }]): GenerationView => {
    const { version, signer, author } = workload
    const earlier = kept[at - 1]?.workload
    const before = earlier?.template && workload.template ? earlier : undefined
    return {
      generation: version.generation,
      time: time === undefined ? null : new Date(time).toISOString(),
      change: version.change,
      changedBy: roster.actor(signer, version.user),
      author: authorActor(roster, author),
      authorProof: catalog.statements.signed(workload, version) ? 'proved' : 'reported',
      written: author.generation,
      reason: version.change === 'rollback' ? version.rolledBack : undefined,
      current: workload === present,
      hasFiles,
      diffFrom: before?.version.generation ?? null,
      diff: before ? diffConcealed(shownFields(before), shownFields(workload)) : [],
    }
  })
}

/** The spec that a generation had, with the proof of its author, if whoever asks may bring it back. */
export async function revisionAt(
  components: GenerationComponents,
  present: Workload,
  generation: number,
): Promise<Revision> {
  const { name, version } = present
  const see = `See: berth history ${name}`
  if (generation > version.generation) {
    throw new BerthError(
      'not-found',
      `${name} is at generation ${version.generation}, and has no ${generation}. ${see}`,
    )
  }
  if (generation === version.generation) return currentRevision(present)
  const previous = version.previous?.generation === generation && present.previous && previousRevision(present)
  if (previous) return previous
  const kept = (await keptOf(components, present)).find((one) => one.workload.version.generation === generation)
  const what = `generation ${generation} of ${name}`
  if (!kept) throw new BerthError('not-found', `no peer that can be reached keeps ${what}. ${see}`)
  if (!kept.workload.template) {
    throw new BerthError('conflict', `${what} was applied by a later release. Upgrade this node, or use another`)
  }
  if (!kept.hasFiles) {
    throw new BerthError('conflict', `the peers no longer hold the files of ${what}. Apply them again: berth apply`)
  }
  const revision = currentRevision(kept.workload)
  const { roster, authorizer } = components
  if (isTrusted(authorizer.self) || mayCarry(components, present, revision, present)) return revision
  const author = roster.nameOf(readAuthor(version, revision, present.signer).id)
  const why = `${author} wrote it, and is out of the mesh or wrote it before a move`
  throw new BerthError(
    'forbidden',
    `a scope may not bring back ${what}: ${why}. Apply the spec yourself, or ask a peer`,
  )
}
