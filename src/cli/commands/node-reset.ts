import { parseDuration } from '../../util/duration.ts'
import { listSome } from '../../util/list-some.ts'
import type { Command } from '../command.ts'
import type { ResetFlags } from '../node/reset.ts'
import { print, printJson } from '../terminal.ts'

export const reset: Command<ResetFlags> = {
  usage: 'reset',
  summary: "Stop all that this machine's node runs, and ready its state folder to join under a new key",
  details:
    'Stop the daemon first. Each instance gets its grace, and the key is deleted only once nothing runs. Volumes stay ' +
    'where they are. The log, output and working folders move to a folder in "former". If it is cut off, run it again.',
  local: true,
  options: [
    { flags: '-y, --yes', description: 'do not ask first' },
    { flags: '--config <file>', description: "the node file, for its hooks (default: root's /etc/berth/node.yaml)" },
    { flags: '--timeout <duration>', description: 'exit with 3 after this long', default: '15m', parse: parseDuration },
  ],
  examples: ['berth node reset', 'berth node reset --dir /var/lib/berth.old --yes'],
  async run(context, flags) {
    const done = await (await import('../node/reset.ts')).reset(context, flags)
    if (context.json) return printJson(done)
    const { node, stopped, volumes, setAside, former, audit } = done
    print(`${node?.name ?? context.dir} is reset, and runs nothing.`)
    if (stopped.length > 0) print(`Stopped: ${listSome(stopped.map(({ workload, slot }) => `${workload}/${slot}`))}`)
    if (volumes.length > 0) print(`Volumes that stay: ${listSome(volumes)}`)
    if (setAside.length > 0) {
      print(
        `Copies of moved volumes, which the next node will not use, are in ${former}/volumes: ${listSome(setAside)}`,
      )
      print('Keep them until you have found the data on another node.')
    }
    print(`Its store, output and working folders are in ${former}`)
    if (audit) print(`To check its log: berth audit verify ${audit}`)
    print(`If its mesh lives on, run there: berth node forget ${node?.name ?? 'NAME'}`)
  },
}
