import { cosign, type Tree } from '../../audit/checkpoint.ts'
import type { NodeId } from '../../model/node.ts'
import type { Clock } from '../../util/clock.ts'
import type { Cosignature } from '../../wire/heads.ts'
import type { MessageSigner } from '../../wire/signing.ts'
import type { Witnessed } from '../../wire/witnessing.ts'

/** Dates a witness's cosignatures. The time of one says that the log was no longer then, as its node has stated. */
export class Cosigner {
  /** A renewal promises nothing new, so it is not stored, and an idle mesh writes nothing. One for each mirror. */
  private readonly renewed = new Map<NodeId, { root: string; cosignature: Cosignature }>()

  constructor(
    private readonly clock: Clock,
    private readonly messageSigner: MessageSigner,
  ) {}

  /** A head that is not `current` keeps the time of the one before. Earlier releases do not say which it is. */
  cosign(node: NodeId, head: Tree, before: Witnessed | undefined, current = true): Cosignature {
    const { identity, mesh } = this.messageSigner
    const beforeMs = before ? this.latest(node, before).cosignature.seconds * 1000 : 0
    return cosign(identity, mesh, node, head, current ? this.clock.wall() : beforeMs)
  }

  /** The node has just said that `head` is its whole log. */
  renew(node: NodeId, held: Witnessed, head: Tree): void {
    if (head.size !== held.head.size || head.root !== held.head.root) return
    this.renewed.set(node, { root: head.root, cosignature: this.cosign(node, head, held) })
  }

  latest<T extends Witnessed>(node: NodeId, held: T): T {
    const renewed = this.renewed.get(node)
    return renewed?.root === held.head.root ? { ...held, cosignature: renewed.cosignature } : held
  }
}
