import { engineRequired, engineSilent } from '../../model/engine-warnings.ts'
import type { NodeFile } from '../../model/node-file.ts'
import type { NodeView } from '../../model/views.ts'
import { planCgroups } from '../../supervisor/cgroups/plan.ts'
import { EngineFinder } from '../../supervisor/container/engine-finder.ts'
import { findWorkloadUser } from '../../supervisor/user.ts'
import { processWarnings } from '../../supervisor/warnings.ts'
import { findProgram } from '../../system/programs.ts'
import { type CheckResult, failure, ok, problemsOrOk, warning } from './finding.ts'

export type Abilities = Pick<NodeView, 'runtimes' | 'warnings'>

/** The runtimes and warnings that a daemon would report if started from this shell. It changes nothing. */
export async function probeAbilities(dir: string, nodeFile: NodeFile): Promise<Abilities> {
  const { allow, user } = nodeFile
  const abilities: Abilities = { runtimes: [], warnings: [] }
  if (allow.runtimes?.includes('process') ?? true) {
    const plan = planCgroups((pid) => pid === process.pid)
    abilities.runtimes.push('process')
    abilities.warnings.push(...processWarnings(dir, findWorkloadUser(user), plan))
  }
  const engine = await new EngineFinder(nodeFile).status()
  if (engine.answers) abilities.runtimes.push('container')
  if (engine.warning) abilities.warnings.push(engine.warning)
  return abilities
}

const isAboutCgroups = (text: string): boolean => /\b(a|no) cgroup\b/.test(text)

export function checkCgroups({ runtimes, warnings }: Abilities): CheckResult[] {
  const remedy = 'Run the daemon as a service, with "berth up". If it is one, see "Limits" in docs/supervisor.md'
  return problemsOrOk(
    warnings.filter(isAboutCgroups).map((text) => warning(sentencesOf(text)[0], remedy)),
    runtimes.includes('process') ? 'limits are enforced, and no process outlives its instance' : 'none is needed',
  )
}

export function checkRuntimes({ runtimes, warnings }: Abilities, isInstalled = isOnPath): CheckResult[] {
  const missing = ['sh', 'flock', 'mkfifo', 'find', 'grep'].filter((tool) => !isInstalled(tool))
  const problems = warnings
    .filter((text) => !isAboutCgroups(text))
    .map((text) => {
      if (text.startsWith(engineRequired)) return failure(text, 'Install or start podman or Docker')
      if (text.startsWith(engineSilent)) {
        return warning(text, "Start it and let the daemon's user use it, or set allow.runtimes to [process]")
      }
      const [message, remedy] = sentencesOf(text)
      return warning(message, remedy || 'See docs/supervisor.md')
    })
  if (missing.length > 0)
    problems.push(failure(`${missing.join(', ')} not found`, 'Install coreutils, findutils, grep and util-linux'))
  if (runtimes.length === 0) {
    return [failure('this node can run nothing', 'Add "process" to allow.runtimes in its node file'), ...problems]
  }
  const hint = runtimes.includes('container')
    ? ''
    : ' only. Images need podman or Docker, which allow.runtimes must not rule out'
  return [...(missing.length > 0 ? [] : [ok(`${runtimes.join(' and ')}${hint}`)]), ...problems]
}

/** A node's warning gives the fact in its first sentence, and the remedy in the rest. */
function sentencesOf(text: string): [first: string, rest: string] {
  const [first = '', ...rest] = text.replace(/\.$/, '').split(/\. (?=[A-Z])/)
  return [first, rest.join('. ')]
}

function isOnPath(tool: string): boolean {
  return findProgram(tool) !== undefined
}
