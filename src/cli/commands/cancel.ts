import { type ChangeOptions, change, ifGenerationFlag, inSlots, slotsFlag } from '../change.ts'
import type { Command } from '../command.ts'

export const command: Command<ChangeOptions & { slot?: string[] }, [name: string]> = {
  usage: 'cancel <name>',
  summary: 'Stop a job, or some of its slots, and keep its record',
  details:
    "Its output and result files stay until the job's keepFor has passed. Slots that have finished keep their results.",
  options: [slotsFlag('cancel'), ifGenerationFlag],
  examples: ['berth cancel train', 'berth cancel sweep --slot lr=0.1,seed=2'],
  run(context, options, name) {
    const { slot: slots } = options
    return change(context, name, { do: 'cancel', slots }, `cancelled${inSlots(slots)}`, options)
  },
}
