import type { Command, Group } from '../command.ts'
import { parseWhole } from '../input.ts'
import type { InstallFlags } from '../service/install.ts'
import { command as daemon } from './daemon.ts'

const install: Command<InstallFlags> = {
  usage: 'install',
  summary: 'Write a systemd unit that runs the daemon with these flags',
  details:
    'Under it, a restart of the daemon leaves workloads running. Root gets a unit of the system, and anyone else one of ' +
    'their own. An invite goes into a file beside the unit that only its owner can read. Nothing is started.',
  options: [
    ...(daemon.options ?? []),
    { flags: '--unit <file>', description: "where to write it (default: berth.service in systemd's folder)" },
    { flags: '--print', description: 'print the unit, and write nothing' },
    { flags: '--force', description: 'replace a unit that differs' },
    {
      flags: '--systemd <version>',
      description: "the version of systemd to write for (default: this machine's)",
      parse: parseWhole,
    },
  ],
  examples: ['berth service install --name n2 --join "$INVITE"', 'berth service install --print'],
  async run(context, flags) {
    await (await import('../service/install.ts')).install(context, flags)
  },
}

export const command: Group = {
  usage: 'service',
  summary: 'Run the daemon under systemd',
  examples: ['berth service install --name n1'],
  commands: [install],
}
