import type { Command, Group } from '../command.ts'

/** Every command, in the order of the help. Only the one that runs is loaded. */
export const commands: Record<string, () => Promise<{ command: Command | Group }>> = {
  daemon: () => import('./daemon.ts'),
  invite: () => import('./invite.ts'),
  nodes: () => import('./nodes.ts'),
  apply: () => import('./apply.ts'),
  get: () => import('./get.ts'),
  ps: () => import('./ps.ts'),
  decisions: () => import('./decisions.ts'),
  settle: () => import('./settle.ts'),
  logs: () => import('./logs.ts'),
  delete: () => import('./delete.ts'),
  secret: () => import('./secret.ts'),
}

export function allCommands(): Promise<(Command | Group)[]> {
  return Promise.all(Object.values(commands).map(async (load) => (await load()).command))
}
