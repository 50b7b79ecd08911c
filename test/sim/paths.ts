import type { Entry } from '../../src/audit/entry.ts'

type Test = (entry: Entry) => unknown

const because = (text: string) => (entry: Entry) => String(entry.reason).includes(text)

/** The rare paths that a log entry shows, by its type. */
const shown: Record<string, [path: string, test?: Test][]> = {
  'decision.unsettled': [
    ['unsettled by a crash', because('restarted')],
    ['found on its host', because('found')],
    ['unsettled by silence'],
  ],
  'decision.adopted': [['adopted']],
  'decision.unloading': [
    ['never heard of', because('not heard')],
    ['spare copy unloaded', because('another copy')],
    ['moved by an update', because('updated')],
    ['moved by a drain', because('drained')],
  ],
  'decision.refused': [['refused, and moved on']],
  'decision.ended': [['closed by a forget', because('forgotten')]],
  'place.refused': [
    ['late place refused', because('Unloaded')],
    ['lost the race for capacity', because('NotAvailable')],
    ['raced a hook', because('NotReady')],
    ['refused by a hook', because('HookFailed')],
    ['fetch failed', because('FetchFailed')],
    ['no room to start', because('DiskFailing')],
  ],
  'unload.accepted': [
    ['stray stopped by a tombstone', ({ record }) => record],
    ['ended by a shutdown', because('shutting down')],
  ],
  'instance.exited': [
    ['cancelled in flight', because('NeverStarted')],
    ['interrupted by a shutdown', because('Interrupted')],
    ['outcome unknown', because('Unknown')],
  ],
  'instance.fenced': [['fenced']],
  'instance.collected': [['collected']],
  'hook.finished': [
    ['device halted', ({ action, device }) => action === 'halt' && device],
    ['halted', ({ action }) => action === 'halt'],
  ],
  'owner.changed': [['second takeover', ({ epoch }) => Number(epoch) > 2], ['takeover']],
  'owner.surveyed': [['fenced by a survey']],
  'workload.applied': [['rolled back by itself', because('no progress')]],
  'workload.superseded': [['same generation on both sides']],
  'node.flagged': [['joined with a revoked invite', because('InviteRevoked')], ["joined beyond an invite's uses"]],
  'log.pruned': [['witnessed past a pruning', because('before this witness')], ['log pruned']],
  'volume.taken': [['volume moved']],
  'volume.cancelled': [['move cancelled']],
  'secret.delivered': [['secret delivered']],
  'image.pinned': [['image pinned']],
  'token.revoked': [['token revoked']],
  'workload.deleted': [['one name on both sides', because('also given')]],
}

/** Those that are seen from outside the logs. */
const observed = [
  'second copy under replace',
  'relayed link',
  'stale epoch refused',
  'replay refused',
  'full disk refused',
  'joined amid faults',
  'at rest on a slow line',
  'pruned a job',
  'some slots restarted',
  'sweep ended early',
  'a queue at rest',
  'at rest under a quota',
]

/** Every path that a batch of seeds must reach. */
export const paths = [...Object.values(shown).flatMap((list) => list.map(([path]) => path)), ...observed]

export function pathOf(entry: Entry): string | undefined {
  return shown[entry.type]?.find(([, test]) => !test || test(entry))?.[0]
}
