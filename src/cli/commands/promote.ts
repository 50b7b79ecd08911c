import { changeCommand } from '../change.ts'

export const command = changeCommand('promote', 'promoted', {
  summary: 'Let a paused roll-out go on to its next stage',
  details: "A roll-out pauses after each of the workload's update.stages.",
  examples: ['berth promote web --wait'],
})
