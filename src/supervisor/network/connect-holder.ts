import type { Launch } from '../../host/runtime.ts'
import { plainPath } from '../../system/programs.ts'
import { runEngine } from '../container/engine.ts'
import { lendHostPrograms } from '../container/files.ts'
import { containerWorkDir, mountFlag } from '../container/flags.ts'
import { workDir } from '../layout.ts'
import type { Engine } from '../protocol.ts'
import { takeFlags } from './plan.ts'

// Docker makes a container's network only as it starts the program, which would leave no time to open the addresses
// of `connect`. So a container that only sleeps holds the network, and the run's container joins it.

/** Docker refuses these for a container that joins another's network. */
const ofNetwork =
  /^(-[hp]|--(add-host|dns|dns-opt|dns-option|dns-search|domainname|expose|hostname|ip6?|link|mac-address|net(work)?(-alias)?|publish))$/

export const holderSuffix = '-net'

export interface HeldRun {
  dir: string
  launch: Launch
  engine: Engine
  holder: string
  runFlags: string[]
}

/** Creates the holder with those of the flags that concern the network, and resolves with the run's own. */
export async function createHolder(
  { dir, launch, engine, holder, runFlags }: HeldRun,
  flags: string[],
): Promise<string[]> {
  const { taken, rest } = takeFlags(flags, ofNetwork)
  const { mounts, image } = await lendHostPrograms((args) => runEngine(engine, args))
  await runEngine(engine, [
    ...['create', `--name=${holder}`, '--pull=never', '--log-driver=none', ...takeFlags(runFlags, ofNetwork).rest],
    ...['--cap-drop=ALL', '--security-opt=label=disable', ...mounts, ...taken],
    // When the engine stops them both, the network lasts for the run's grace.
    ...['--stop-signal=SIGCONT', `--stop-timeout=${Math.ceil(launch.stopGraceMs / 1000)}`],
    // By this the node knows it for its own.
    mountFlag('type=bind', `source=${workDir(dir, launch.id)}`, `target=${containerWorkDir}`, 'readonly'),
    ...[`--env=PATH=${plainPath}`, '--entrypoint=sleep', image, `${2 ** 31 - 1}`],
  ])
  return [...rest, `--network=container:${holder}`]
}
