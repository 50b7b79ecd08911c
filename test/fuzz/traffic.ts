import { collect } from '../../src/requests/queries/listings.ts'
import { sha256 } from '../../src/util/hash.ts'
import { decodeTrusted } from '../../src/wire/codec.ts'
import type { AnswerHeader, Frame, FrameOf, RequestHeader } from '../../src/wire/frames.ts'
import { readSigned } from '../../src/wire/signing.ts'
import type { Machine, MachineOptions } from '../sim/machine.ts'
import type { Stage } from '../sim/stage.ts'
import { unlessRefused } from './mutate.ts'

export interface Call {
  from: string
  header: RequestHeader
  request: FrameOf<'request'>
  answer?: FrameOf<'answer'>
}

/** All that is sent in a simulated mesh. */
export class Traffic {
  readonly frames: { from: string; frame: Frame }[] = []
  private readonly byHash = new Map<string, Call>()

  constructor(stage: Stage) {
    stage.network.meddlers.add((from, _to, bytes) => void (this.listening && this.note(from, decodeTrusted(bytes))))
  }

  listening = true

  get calls(): Call[] {
    return [...this.byHash.values()]
  }

  private note(from: string, frame: Frame) {
    this.frames.push({ from, frame })
    if (frame.t === 'request') {
      this.byHash.set(sha256(frame.header), {
        from,
        header: readSigned<RequestHeader>(frame.header).value,
        request: frame,
      })
    }
    const call = frame.t === 'answer' && this.byHash.get(readSigned<AnswerHeader>(frame.header).value.request)
    if (call) call.answer = frame
  }
}

const members: Record<string, MachineOptions> = {
  p1: { role: 'peer' },
  p2: { role: 'peer' },
  p3: { role: 'peer' },
  worker: { role: 'worker', nodeFile: { labels: { zone: 'a' }, devices: { gpu: [{ id: '0' }] } } },
  client: { role: 'client', scope: 'a-' },
  auditor: { role: 'auditor' },
}

/** What operators and their scripts ask. */
export async function readEverything(s: Stage, on: Machine) {
  const { queries, listings, secretRequests, maintenance, catalog } = on.berth
  const names = (await s.finish(catalog.all())).slice(0, 8).map(({ name }) => name)
  const lists = [
    listings.workloads().then(collect),
    listings.workloads({ finishedJobs: 1 }).then(collect),
    listings.instances().then(collect),
    queries.nodes(),
    queries.decisions({}),
    secretRequests.list(),
    on.berth.inviteRequests.list(),
    on.berth.quotaRequests.list(),
    on.berth.authorship.of('client'),
  ]
  const others = [...names.map((name) => queries.explain(name)), maintenance.drainState('worker')]
  return s.finish(Promise.all([...lists, ...others].map((asked) => unlessRefused<unknown>(() => asked))))
}

/** Makes a mesh of every role, in which each simulated method is called and most kinds of record are signed. */
export async function keepBusy(s: Stage) {
  for (const [name, options] of Object.entries(members))
    await s.join(s.add(name, options), s.machines.at(-1) === s.machines[0] ? undefined : s.machines[0])
  await s.linked()
  const [p1, p2, p3, worker, client] = s.machines
  const quota = { instances: 9, devices: { gpu: 1 }, storage: '1Mi', priority: 0, ports: ['80-89'], selector: '!gone' }
  await s.finish(p1.berth.quotaRequests.set('a-', { ...quota, exclusive: false, nodes: ['worker', 'p2'] }, {}))
  await s.finish(client.berth.secretRequests.set('a-token', Buffer.from('a value'), {}))
  const web = { name: 'a-web', nodes: ['worker', 'p2'], replicas: 2, ports: { http: 'auto' }, resources: { cpu: 0.1 } }
  await s.apply(client, { ...web, secrets: { TOKEN: 'a-token' }, health: { tcp: true } })
  await s.apply(p1, { name: 'db', nodes: ['worker'], onLost: 'fence' })
  await s.apply(p2, { name: 'once', kind: 'job', command: ['exit', '1', '10'], retries: 1, nodes: ['worker'] })
  await s.apply(p1, { name: 'tick', kind: 'job', command: ['exit', '0', '10'], schedule: '*/4 * * * * *' })
  await s.apply(p3, { name: 'agent', kind: 'system', selector: 'zone=a' })
  await s.apply(client, { name: 'a-old', nodes: ['worker'] })
  await s.pass(2000)
  await s.apply(client, { ...web, image: 'web:2' })
  await s.delete(client, 'a-old')
  await s.finish(p1.berth.maintenance.label('worker', { rack: '7' }, {}))
  const terms = { role: 'worker', labels: { site: 'a' }, uses: 2, ttlMs: 3_600_000, user: 'u' } as const
  await s.finish(p2.berth.inviteRequests.revoke((await s.finish(p1.berth.inviteRequests.create(terms))).id, {}))
  p1.berth.mesh.store.commit((tx) => p1.berth.mesh.inviteUses.accept(tx, worker.identity.id, 'u'))
  await s.finish(p1.berth.maintenance.ready('worker', {}))
  p3.crash()
  await s.change(p1, 'agent', 'restart')
  await s.until(() => p1.berth.mesh.store.epoch(p1.berth.catalog.named('agent')?.uid ?? '').counter > 1)
  p3.start()
  await s.linked()
  await s.pass(3000)
  for (const reader of [p2, client]) await readEverything(s, reader)
  await s.finish(client.berth.queries.settle())
  const { exporter } = p2.berth.mesh
  await s.finish(exporter.manifest({ own: false, publish: true }))
  await s.finish(exporter.read(worker.identity.id, { node: worker.identity.id, from: 0, to: 3 }).next())
}
