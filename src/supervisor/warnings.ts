import { ifPresent } from '../system/files.ts'
import type { CgroupPlan } from './cgroups/plan.ts'
import { firstUnsearchable, hasNamespaces } from './process/mount-namespace.ts'
import type { User } from './user.ts'

/** What this node cannot enforce or separate for processes. */
export function processWarnings(dir: string, user: User | undefined, plan: CgroupPlan): string[] {
  const warnings: string[] = []
  if (!user || user.uid === 0) {
    warnings.push(
      user
        ? 'Workloads run as root, and can read this node\'s key. Set "user" in the node file to another user.'
        : "Workloads run as the daemon's own user, and can read its key. Run the daemon as root to separate them.",
    )
  }
  if (user && !hasNamespaces()) {
    warnings.push(
      "The daemon may not make mount namespaces, so a scope's processes can reach another's volumes where their mode " +
        "is open, as a container's is. Let it mount, or set allow.runtimes to one runtime.",
    )
  }
  const blocking = user && ifPresent(() => firstUnsearchable(dir, user))
  if (blocking) {
    warnings.push(
      `The workloads' user cannot pass through ${blocking}, so a process may be unable to reach its own folder by ` +
        'its full path. Keep the state folder somewhere like /var/lib/berth.',
    )
  }
  const unlimited = (['cpu', 'memory'] as const).filter((controller) => !plan[controller])
  if (unlimited.length > 0) {
    warnings.push(
      `Limits on ${unlimited.join(' and ')} are not enforced for processes, since no cgroup is delegated to the ` +
        'daemon. See "Limits" in docs/supervisor.md.',
    )
  }
  if (!plan.tree) {
    warnings.push(
      'Without a cgroup, a process that leaves its session, its parent and its environment may outlive its instance.',
    )
  }
  return warnings
}
