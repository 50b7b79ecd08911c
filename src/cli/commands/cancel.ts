import { changeCommand } from '../change.ts'

export const command = changeCommand('cancel', 'cancelled', {
  summary: 'Stop a job and keep its record',
  details: "Its output and result files stay until the job's keepFor has passed.",
  examples: ['berth cancel train'],
})
