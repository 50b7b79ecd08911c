import type { Catalog } from '../catalog/catalog.ts'
import type { Roster } from '../mesh/roster.ts'
import type { Forks } from '../mesh/witness/forks.ts'
import { type Member, mayUse, type NodeId, requireUse } from '../model/node.ts'
import type { Workload } from '../model/workload.ts'
import { BerthError } from '../util/errors.ts'
import type { Principal } from './principal.ts'

export interface AuthorizerComponents {
  id: NodeId
  roster: Roster
  forks: Forks
  catalog: Catalog
}

export class UnknownWorkload extends BerthError {
  constructor(
    readonly workload: string,
    hint = '',
  ) {
    super('not-found', `there is no workload "${workload}".${hint} See: berth get`)
  }
}

/** Says what one principal's requests may do. */
export class Authorizer {
  constructor(
    private readonly components: AuthorizerComponents,
    private readonly principal: Principal,
  ) {}

  /** Who asks. It throws if its access has ended, or this node has been put out of the mesh. */
  get self(): Principal {
    this.principal.ended.throwIfAborted()
    this.requireMember()
    return this.principal
  }

  /** The node that serves the request, which may have more rights than the one who asks. */
  get node(): Member {
    return this.requireMember()
  }

  /** The workload of that name, if the principal may use it. */
  find(name: string): Workload {
    requireUse(this.self, name)
    const workload = this.components.catalog.named(name)
    if (!workload) throw new UnknownWorkload(name)
    return workload
  }

  /** As `find`, for a name that need not exist. One outside the scope is taken not to, as on a client with that scope. */
  named(name: string): Workload | undefined {
    return mayUse(this.self, name) ? this.components.catalog.named(name) : undefined
  }

  private requireMember(): Member {
    const { self } = this.components.roster
    if (self) return self
    const fork = this.components.forks.explain(this.components.id)
    if (fork) throw new BerthError('forked', `this node is out of the mesh, since ${fork}`)
    throw new BerthError('forgotten', 'this node is out of the mesh. Run "berth node reset", and join again')
  }
}
