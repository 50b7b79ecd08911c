import type { Catalog } from '../catalog/catalog.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Server } from '../mesh/server.ts'
import { digestOf, hasTag, type ImagePin } from '../model/image.ts'
import { templateIn } from '../model/workload.ts'
import type { Decision } from '../protocol/decision.ts'
import type { Store } from '../store/store.ts'
import type { FencedTable } from '../store/table.ts'
import type { FencedTransaction } from '../store/transaction.ts'
import { BerthError } from '../util/errors.ts'
import { pinImage } from '../wire/methods.ts'
import type { Decisions } from './decisions.ts'

export interface ImagePinsParts {
  store: Store
  server: Server
  roster: Roster
  catalog: Catalog
  decisions: Decisions
}

interface Row {
  template: string
  /** The counter of the epoch in which it was stored. */
  epoch: number
  image: ImagePin
}

/** Enough for the present spec, the previous one, and an earlier one that a rollback may return to. */
const templatesKept = 4

/** For each template of a workload, the image that its tag was first found to be. */
export class ImagePins {
  private readonly table: FencedTable<Row[]>

  constructor(private readonly parts: ImagePinsParts) {
    this.table = parts.store.fencedTable('image-pins')
  }

  serve(): void {
    const { server, store, decisions } = this.parts
    server.serve(pinImage, ({ from, body }) => {
      const decision = decisions.get(body.decision)
      if (decision?.node !== from.id) throw new BerthError('not-found', 'this peer has no such open decision')
      return { image: this.get(decision) ?? store.commitUnder(decision, (tx) => this.offer(tx, decision, body.image)) }
    })
  }

  get({ uid, template }: Decision): ImagePin | undefined {
    return this.table.get(uid)?.find((row) => row.template === template)?.image
  }

  /**
   * Takes what the decision's host has found, unless a host was earlier, and returns what holds. A pin of an earlier
   * epoch gives way, since another owner may have placed what runs now.
   */
  offer(tx: FencedTransaction, { uid, template, workload, generation, node }: Decision, image: ImagePin): ImagePin {
    const rows = this.table.get(uid) ?? []
    const epoch = tx.fence.epoch.counter
    const known = rows.find((row) => row.template === template)
    if (known?.epoch === epoch) return known.image
    const { catalog, roster } = this.parts
    const current = catalog.get(uid)
    const spec = templateIn(current, template)?.spec
    if (!spec || !hasTag(spec)) return image
    const inUse = ({ template }: Row): number => Number(templateIn(current, template) !== undefined)
    const others = rows.filter((row) => row !== known).sort((a, b) => inUse(b) - inUse(a))
    this.table.put(tx, [{ template, epoch, image }, ...others].slice(0, templatesKept))
    const found = { image: spec.image, imageDigest: digestOf(image), node: roster.nameOf(node) }
    tx.log({ type: 'image.pinned', workload, uid, generation, template, ...found })
    return image
  }

  drop(tx: FencedTransaction): void {
    this.table.delete(tx)
  }
}
