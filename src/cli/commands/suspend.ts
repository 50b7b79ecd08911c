import { changeCommand } from '../change.ts'

export const command = changeCommand('suspend', 'suspended', {
  summary: "Stop a workload's instances and keep its spec",
  details: 'A job that runs is left to finish, and nothing further starts.',
  examples: ['berth suspend web'],
})
