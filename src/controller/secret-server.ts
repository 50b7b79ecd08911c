import type { Catalog } from '../catalog/catalog.ts'
import { openPlacement } from '../catalog/placement.ts'
import type { Secrets, Values } from '../catalog/secrets.ts'
import type { Presence } from '../mesh/presence.ts'
import type { Records } from '../mesh/records.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Request, Server } from '../mesh/server.ts'
import { limits } from '../model/limits.ts'
import { mayUse, type NodeId } from '../model/node.ts'
import { secretsOf } from '../model/secret.ts'
import type { Store } from '../store/store.ts'
import { Cache } from '../util/cache.ts'
import { BerthError } from '../util/errors.ts'
import { sha256 } from '../util/hash.ts'
import { fetchSecrets } from '../wire/methods.ts'
import type { MessageSigner } from '../wire/signing.ts'
import type { Decisions } from './decisions.ts'

export interface SecretServerParts {
  store: Store
  server: Server
  messageSigner: MessageSigner
  records: Records
  roster: Roster
  presence: Presence
  catalog: Catalog
  secrets: Secrets
  decisions: Decisions
}

/** Gives each host the secrets of what was placed on it, encrypted to it, once that is in the log. */
export function serveSecrets(parts: SecretServerParts): void {
  const { store, server, roster, secrets } = parts
  const logged = new Cache<string, true>(limits.instancesPerHost)
  server.serve(fetchSecrets, async (request) => {
    const values: Values = []
    const versions: [name: string, version: number][] = []
    const { about, workload, template } = allowedPlacement(parts, request)
    for (const name of secretsOf(template)) {
      const secret = secrets.get(name)
      const missing = secrets.whyUnusable(name, template)
      if (!secret || missing) throw new BerthError('not-found', String(missing))
      values.push([name, await secrets.unlock(secret)])
      versions.push([name, secret.value.version])
    }
    const { id, name } = request.from
    const box = await secrets.pack([id], values)
    const { uid, decision, slot } = about
    // A host may ask again and again, and learns nothing new by it.
    const delivery = sha256(`${decision} ${id} ${versions}`)
    if (!logged.get(delivery)) {
      const subject = { workload: workload.name, uid, decision, slot, actor: roster.actor(id), node: name, nodeId: id }
      store.commit((tx) => tx.log({ type: 'secret.delivered', ...subject, secrets: Object.fromEntries(versions) }))
      logged.set(delivery, true)
    }
    await store.synced()
    return { box }
  })
}

/** The header, which a peer signed, fixes the host, the workload and the hash of the spec that names the secrets. */
function allowedPlacement(
  parts: SecretServerParts,
  { from, body }: Request<{ evidence: Uint8Array; version: Uint8Array }>,
): ReturnType<typeof openPlacement> {
  const { roster, catalog } = parts
  const placement = openPlacement(parts, from, body)
  const { about, placedBy, workload, template, author } = placement
  if (!roster.member(placedBy.id)) throw new BerthError('forbidden', `no peer has placed this on ${from.name}`)
  if (catalog.tombstone(workload.uid)) throw new BerthError('forbidden', `${workload.name} has been deleted`)
  if (secretsOf(template).some((name) => !mayUse(author, name)))
    throw new BerthError('forbidden', `whoever applied ${workload.name} may not use its secrets`)
  requireOpen(parts, about.decision, placedBy.id)
  return placement
}

/** A header stays valid after its instance has ended. Only an owner knows that, so others answer only while it is away. */
function requireOpen({ roster, presence, decisions }: SecretServerParts, decision: string, placedBy: NodeId): void {
  const open = decisions.get(decision)
  if (open && open.state !== 'unloading') return
  if (decisions.find(decision) || placedBy === roster.thisNode.id)
    throw new BerthError('forbidden', 'the instance is no longer wanted')
  if (presence.isOnline(placedBy))
    throw new BerthError('forbidden', `${roster.nameOf(placedBy)} placed it, and is the one to ask`)
}
