import type { DeviceView } from '../../model/device-views.ts'
import { matches, parseSelector } from '../../model/selector.ts'
import type { Command } from '../command.ts'
import { type Columns, pairs, printList } from '../table.ts'
import { type Colour, note } from '../terminal.ts'
import { printHookFailure } from '../views/hook-failures.ts'

const colours: Record<DeviceView['state'], Colour | undefined> = {
  free: 'green',
  'in-use': undefined,
  hook: 'yellow',
  cordoned: 'yellow',
  'not-ready': 'yellow',
  unknown: 'yellow',
  halted: 'red',
  offline: 'red',
}

const columns: Columns<DeviceView> = {
  DEVICE: ({ node, id = '*' }) => `${node}/${id}`,
  KIND: ({ kind }) => kind,
  STATE: ({ state }) => ({ text: state, colour: colours[state] }),
  HOLDER: ({ holder }) => holder && `${holder.workload}/${holder.slot}`,
  BY: ({ holder }) => holder?.user,
  LABELS: ({ labels }) => pairs(labels),
  REASON: ({ message, removed }) => [message, removed && 'it has left the node file'].filter(Boolean).join('; '),
}

export const command: Command<{ node?: string; selector?: string }> = {
  usage: 'devices',
  summary: "List the hosts' devices, each with its state and holder",
  details:
    'A device is free, in-use, running a hook, halted by one that failed, or cordoned; or its node is offline or ' +
    'not-ready. A holder outside your scope is not named.',
  options: [
    { flags: '--node <name>', description: 'only those of this node' },
    { flags: '--selector <selector>', description: 'only those whose own labels match' },
  ],
  examples: ['berth devices', 'berth devices --node lab --selector model=rpi4'],
  async run(context, { node, selector = '' }) {
    const wanted = parseSelector(selector)
    const all = await context.client.call('GET /v1/devices', { query: { node } })
    const devices = all.filter(({ labels }) => matches(labels, wanted))
    const none = all.length > 0 ? 'No device matches.' : 'There are no devices. A node file lists them under "devices".'
    printList(context, devices, columns, none)
    for (const { node, kind, id, failure } of context.json ? [] : devices) {
      if (!failure) continue
      printHookFailure(failure)
      const isUnique = all.filter((other) => other.node === node && other.id === id).length === 1
      note(`Once it is mended: berth device ready ${node}/${isUnique ? id : `${kind}/${id}`}`)
    }
  },
}
