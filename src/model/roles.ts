// Apart from node.ts, so that a command or the dashboard need not load a validator to ask about a role.

/** From the most rights to the fewest. */
export const roles = ['peer', 'worker', 'client', 'auditor'] as const
export type Role = (typeof roles)[number]

export function isHost({ role }: { role: Role }): boolean {
  return role === 'peer' || role === 'worker'
}
