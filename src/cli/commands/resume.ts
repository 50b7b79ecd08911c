import { changeCommand } from '../change.ts'

export const command = changeCommand('resume', 'resumed', {
  summary: 'Start a suspended workload again',
  details: 'It also starts a cancelled schedule again.',
  examples: ['berth resume web --wait'],
})
