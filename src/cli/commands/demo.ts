import type { Command } from '../command.ts'

export const command: Command = {
  usage: 'demo',
  summary: 'Watch three daemons on this machine survive a lost answer and a crash',
  details:
    'It uses a temporary folder and loopback ports, touches no other node, and leaves nothing behind. ' +
    'It checks each step as it tells of it, and fails if one does not hold.',
  examples: ['berth demo'],
  async run() {
    const { runDemo } = await import('../demo/run.ts')
    return runDemo()
  },
}
