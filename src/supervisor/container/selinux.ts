import { readText } from '../../system/files.ts'

/** The system's own programs depend on the labels of everything in these. */
const systemTrees = /^\/(bin|boot|dev|efi|etc|lib(32|64|x32)?|proc|root|run|sbin|sys|usr|var)(\/|$)/
/** These hold other people's folders. What is in them may be a workload's. */
const sharedFolders = /^\/(|home|home\/[^/]+|media|mnt|opt|srv|tmp)$/

export function selinuxEnforces(): boolean {
  return readText('/sys/fs/selinux/enforce')?.trim() === '1'
}

/** Relabelling changes every file beneath a folder for good, and can lock the host's own services out of them. */
export function mayRelabel(realPath: string, stateDir: string): boolean {
  // Systems built on OSTree keep these under /var.
  const path = realPath.replace(/^\/var(?=\/(home|mnt|opt|srv)(\/|$))/, '')
  const holds = (outer: string, inner: string): boolean => `${inner}/`.startsWith(`${outer}/`)
  const isHidden = path.includes('/.')
  return !(
    systemTrees.test(path) ||
    sharedFolders.test(path) ||
    isHidden ||
    holds(realPath, stateDir) ||
    holds(stateDir, realPath)
  )
}
