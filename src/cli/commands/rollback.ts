import { changeCommand } from '../change.ts'

export const command = changeCommand('rollback', 'rolled back', {
  summary: 'Go back to the previous spec',
  details: 'The number of replicas stays as it is. A second rollback undoes the first, unless that was automatic.',
  examples: ['berth rollback web --wait'],
})
