import { on } from 'node:events'
import { isatty } from 'node:tty'
import type { Command } from '../command.ts'
import type { DaemonFlags } from '../daemon-flags.ts'
import { keepYoungGenerationSmall, limitHeapGrowth } from '../heap.ts'
import { parsePair } from '../input.ts'

/** Each SIGHUP, also one that comes during the start. That of a terminal which has closed ends the process, as is usual. */
function reloadSignals(): AsyncIterable<unknown> {
  const terminals = [0, 1, 2].filter(isatty)
  process.on('SIGHUP', () => {
    if (terminals.every(isatty)) return
    process.removeAllListeners('SIGHUP')
    process.kill(process.pid, 'SIGHUP')
  })
  return on(process, 'SIGHUP')
}

export const command: Command<DaemonFlags> = {
  usage: 'daemon',
  summary: 'Run a node in the foreground',
  details:
    'A new state folder founds a mesh, or with --join enters one. The same command line works again after a restart. ' +
    'SIGTERM or Ctrl-C stops the daemon, and leaves its workloads running. If systemd is shutting the machine down, or ' +
    'on SIGPWR, it first stops each instance with its grace, and tells the other nodes. SIGHUP has it read its node file again.',
  options: [
    { flags: '--name <name>', description: "the node's name, fixed when it joins (default: the host name)" },
    {
      flags: '--listen <host:port>',
      description:
        'where other nodes connect; port 0 picks a free one and keeps to it (default: port 7420 of every address)',
    },
    {
      flags: '--advertise <host:port>',
      description: "an address to give out in place of the machine's own; may be repeated",
      repeats: true,
    },
    {
      flags: '--join <invite...>',
      description: 'an invite from "berth invite"; spaces and line breaks in it are ignored',
      env: 'BERTH_JOIN',
    },
    { flags: '--label <key=value>', description: 'a label; may be repeated', repeats: true, parse: parsePair },
    { flags: '--config <file>', description: 'the node file' },
    { flags: '--metrics <host:port>', description: 'serve Prometheus metrics there, with no password (default: off)' },
    { flags: '--metrics-workloads', description: 'add the metrics of each workload, which give its name away' },
    {
      flags: '--log-level <level>',
      description: 'the least that is written to stderr',
      choices: ['debug', 'info', 'warn', 'error', 'silent'],
      default: 'info',
      env: 'BERTH_LOG_LEVEL',
    },
  ],
  examples: ['berth daemon --name n1', 'berth daemon --name n2 --label zone=b --join "$INVITE"'],
  async run(context, flags) {
    const stopped = new Promise<string>((resolve) => {
      for (const signal of ['SIGTERM', 'SIGINT', 'SIGPWR']) process.on(signal, resolve)
    })
    const hangUps = reloadSignals()
    keepYoungGenerationSmall()
    limitHeapGrowth({ prunesJobs: false })
    const { runDaemon } = await import('../run-daemon.ts')
    await runDaemon(context, flags, stopped, hangUps)
  },
}
