import { listFolder, readText } from '../../src/system/files.ts'
import { runTool } from '../../src/system/programs.ts'
import type { TestNode } from '../support/node.ts'

/** How far each may rise and still be flat. A leak of one descriptor or timer for each fault is far beyond that. */
const allowances = {
  'daemon memory, MiB': 16,
  'daemon heap, MiB': 4,
  'daemon descriptors': 10,
  'daemon timers': 10,
  'supervisor memory, MiB': 4,
  'supervisor descriptors': 10,
}

type Gauge = keyof typeof allowances

const parts = 6

/** Watches one node whose daemon and supervisor are never restarted, through /proc and its metrics. */
export class Gauges {
  private readonly samples: Record<Gauge, number>[] = []
  private readonly pids = new Set<number | undefined>()

  constructor(
    private readonly node: TestNode,
    private readonly metricsAddress: string,
  ) {}

  /** Returns whether it took one, which it does not while the daemon does not answer. */
  async sample() {
    const curl = ['curl', '--silent', '--fail', '--noproxy', '*', '--max-time', '2']
    const argv = [...this.node.launch.prefix, ...curl, `http://${this.metricsAddress}/metrics`]
    const page = await runTool(argv).catch(() => undefined)
    if (page === undefined) return false
    const metric = (name: string) => Number.parseFloat(page.split(`\n${name} `)[1])
    const [daemon, supervisor] = [this.node.pid, this.node.supervisor()?.pid]
    this.pids.add(daemon).add(supervisor)
    this.samples.push({
      'daemon memory, MiB': memoryMiB(daemon),
      'daemon heap, MiB': metric('nodejs_heap_size_used_bytes') / 2 ** 20,
      'daemon descriptors': listFolder(`/proc/${daemon}/fd`).length,
      'daemon timers': metric('nodejs_active_resources{type="Timeout"}'),
      'supervisor memory, MiB': memoryMiB(supervisor),
      'supervisor descriptors': listFolder(`/proc/${supervisor}/fd`).length,
    })
    return true
  }

  /**
   * The lowest reading in each sixth of the run: work and garbage come and go above it, and a leak lifts it. The first
   * third is for warming up, and the last is compared with the second.
   */
  judge() {
    const { samples, node } = this
    const edge = (part: number) => Math.floor((part * samples.length) / parts)
    const problems = this.pids.size === 2 ? [] : [`${node.name} did not keep one daemon and one supervisor`]
    const rows = (Object.keys(allowances) as Gauge[]).map((gauge) => {
      const floors = Array.from({ length: parts }, (_, part) =>
        Math.min(...samples.slice(edge(part), edge(part + 1)).map((sample) => sample[gauge])),
      )
      const rise = Math.min(...floors.slice(4)) - Math.min(...floors.slice(2, 4))
      const flat = rise <= allowances[gauge]
      if (!flat) problems.push(`${node.name}: ${gauge} rose by ${rise.toFixed(1)}, and may by ${allowances[gauge]}`)
      return { gauge, floors, flat }
    })
    return { rows, problems }
  }
}

/** Leaves out mapped files, which are the kernel's to drop. */
function memoryMiB(pid: number | undefined) {
  return Number(/^RssAnon:\s*(\d+)/m.exec(readText(`/proc/${pid}/status`) ?? '')?.[1]) / 1024
}
