import { changeCommand } from '../change.ts'

export const command = changeCommand('restart', 'restarted', {
  summary: 'Replace every instance of a workload, or run a job again',
  details: 'A service is replaced as in an update. A job gets all of its tries anew.',
  examples: ['berth restart web --wait'],
})
