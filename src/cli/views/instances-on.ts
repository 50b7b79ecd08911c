import type { List } from '../../api/client.ts'
import type { Change } from '../../api/routes/watch.ts'
import type { InstanceView } from '../../model/views.ts'

// Narrows a list or a watch of instances to some nodes, which are given by id.

/** With `limit` it ends after that many, and any others of the last slot. */
export function listedOn(list: List<InstanceView>, nodes: Set<string>, limit = Infinity): List<InstanceView> {
  async function* pages(): AsyncGenerator<InstanceView[]> {
    let count = 0
    let last: InstanceView | undefined
    for await (const page of list.pages) {
      const kept: InstanceView[] = []
      for (const view of page.filter(({ nodeId }) => nodes.has(nodeId))) {
        if (count++ >= limit && (view.workload !== last?.workload || view.slot !== last.slot)) return yield kept
        kept.push(view)
        last = view
      }
      yield kept
    }
  }
  return { ...list, pages: pages() }
}

export async function* changedOn(
  changes: AsyncGenerator<Change<InstanceView>>,
  nodes: Set<string>,
): AsyncGenerator<Change<InstanceView>> {
  for await (const change of changes) if (change.type === 'synced' || nodes.has(change.object.nodeId)) yield change
}
