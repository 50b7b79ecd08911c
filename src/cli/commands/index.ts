import type { Command, Group } from '../command.ts'

/** Every command, in the order of the help. Only the one that runs is loaded. */
export const commands: Record<string, () => Promise<{ command: Command | Group }>> = {
  demo: () => import('./demo.ts'),
  up: () => import('./up.ts'),
  daemon: () => import('./daemon.ts'),
  invite: () => import('./invite.ts'),
  token: () => import('./token.ts'),
  nodes: () => import('./nodes.ts'),
  node: () => import('./node.ts'),
  devices: () => import('./devices.ts'),
  device: () => import('./device.ts'),
  run: () => import('./run.ts'),
  apply: () => import('./apply.ts'),
  convert: () => import('./convert.ts'),
  get: () => import('./get.ts'),
  ps: () => import('./ps.ts'),
  top: () => import('./top.ts'),
  decisions: () => import('./decisions.ts'),
  settle: () => import('./settle.ts'),
  logs: () => import('./logs.ts'),
  exec: () => import('./exec.ts'),
  cp: () => import('./cp.ts'),
  forward: () => import('./forward.ts'),
  explain: () => import('./explain.ts'),
  wait: () => import('./wait.ts'),
  scale: () => import('./scale.ts'),
  restart: () => import('./restart.ts'),
  promote: () => import('./promote.ts'),
  history: () => import('./history.ts'),
  rollback: () => import('./rollback.ts'),
  suspend: () => import('./suspend.ts'),
  resume: () => import('./resume.ts'),
  cancel: () => import('./cancel.ts'),
  delete: () => import('./delete.ts'),
  secret: () => import('./secret.ts'),
  quota: () => import('./quota.ts'),
  volume: () => import('./volume.ts'),
  audit: () => import('./audit.ts'),
  doctor: () => import('./doctor.ts'),
  service: () => import('./service.ts'),
  ui: () => import('./ui.ts'),
  completion: async () => ({ command: (await import('./completion.ts')).completionCommand(allCommands) }),
}

export function allCommands(): Promise<(Command | Group)[]> {
  return Promise.all(Object.values(commands).map(async (load) => (await load()).command))
}
