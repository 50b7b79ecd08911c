import type { Command, Group } from '../command.ts'

type Loaders = Record<string, () => Promise<{ command: Command | Group }>>

/** Every command, under its heading in the help. Only the one that runs is loaded. */
const byTask: Record<string, Loaders> = {
  'Set up': {
    demo: () => import('./demo.ts'),
    up: () => import('./up.ts'),
    daemon: () => import('./daemon.ts'),
    service: () => import('./service.ts'),
    invite: () => import('./invite.ts'),
    token: () => import('./token.ts'),
    doctor: () => import('./doctor.ts'),
  },
  'Run work': {
    run: () => import('./run.ts'),
    apply: () => import('./apply.ts'),
    convert: () => import('./convert.ts'),
    wait: () => import('./wait.ts'),
    secret: () => import('./secret.ts'),
  },
  'See what runs': {
    get: () => import('./get.ts'),
    ps: () => import('./ps.ts'),
    queue: () => import('./queue.ts'),
    top: () => import('./top.ts'),
    explain: () => import('./explain.ts'),
    history: () => import('./history.ts'),
    decisions: () => import('./decisions.ts'),
    ui: () => import('./ui.ts'),
  },
  'Reach an instance': {
    logs: () => import('./logs.ts'),
    exec: () => import('./exec.ts'),
    cp: () => import('./cp.ts'),
    forward: () => import('./forward.ts'),
  },
  'Change a workload': {
    scale: () => import('./scale.ts'),
    restart: () => import('./restart.ts'),
    promote: () => import('./promote.ts'),
    rollback: () => import('./rollback.ts'),
    suspend: () => import('./suspend.ts'),
    resume: () => import('./resume.ts'),
    cancel: () => import('./cancel.ts'),
    delete: () => import('./delete.ts'),
    settle: () => import('./settle.ts'),
  },
  'Look after the mesh': {
    nodes: () => import('./nodes.ts'),
    node: () => import('./node.ts'),
    devices: () => import('./devices.ts'),
    device: () => import('./device.ts'),
    volume: () => import('./volume.ts'),
    quota: () => import('./quota.ts'),
    audit: () => import('./audit.ts'),
  },
  Help: {
    completion: async () => ({ command: (await import('./completion.ts')).completionCommand(allCommands) }),
  },
}

export const commands: Loaders = Object.assign({}, ...Object.values(byTask))

export function taskOf(name: string): string | undefined {
  return Object.keys(byTask).find((task) => Object.hasOwn(byTask[task] ?? {}, name))
}

export function allCommands(): Promise<(Command | Group)[]> {
  return Promise.all(Object.values(commands).map(async (load) => (await load()).command))
}
