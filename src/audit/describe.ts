import type { Entry, EntryType } from './entry.ts'

// Describes entries for people. A node may write anything in its own log, so no field's type is trusted.

/** A field as text. */
export function asText(value: unknown): string {
  if (value === undefined || value === null) return ''
  return typeof value === 'object' ? JSON.stringify(value) : String(value)
}

/** As in `alice@n1`. */
export function actorName(actor: unknown): string {
  const { node, user } = (actor ?? {}) as Record<string, unknown>
  return [asText(user), asText(node)].filter(Boolean).join('@')
}

export function commandLine(command: unknown): string {
  if (!Array.isArray(command)) return asText(command)
  const words = command.map(asText)
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ')
}

export function exitOf({ reason, outcome = reason, exitCode, signal }: Entry): string {
  const details = [exitCode === undefined || exitCode === null ? '' : `exit code ${asText(exitCode)}`, asText(signal)]
  return [asText(outcome), ...details].filter(Boolean).join(', ')
}

const clause = (lead: string, value: unknown): string => (asText(value) === '' ? '' : `${lead}${asText(value)}`)
const program = ({ command, image, files }: Entry): string =>
  clause(': ', commandLine(command)) + clause(' in the image ', image) + clause(' with the files ', files)
/** A schedule's slot is its due time in Unix milliseconds, and no replica's number is that long. */
const slotText = (slot: unknown): string =>
  /^\d{10,15}$/.test(asText(slot)) ? new Date(Number(slot)).toISOString() : asText(slot).slice(0, 15)
const slotName = ({ workload, slot, slotLabel }: Entry): string =>
  `slot ${asText(slotLabel) || slotText(slot)} of ${asText(workload)}`
const slotOnNode = (e: Entry): string => `${slotName(e)} on ${asText(e.node)}`
/** Said only where that is not who made the change. */
const writtenBy = (author: unknown, changedBy: unknown): string =>
  changedBy === undefined || actorName(author) === actorName(changedBy)
    ? ''
    : clause(', written by ', actorName(author))
/** Of a `restart` or `cancel` that was not for the whole job. */
function pickedSlots({ picked }: Entry): string {
  if (!picked) return ''
  const { count, labels, failed } = picked as Record<string, unknown>
  const shown = [labels].flat().map(asText)
  const more = Number(asText(count)) > shown.length ? ` and ${Number(asText(count)) - shown.length} more` : ''
  return ` of the ${failed ? 'failed or stopped ' : ''}slot${count === 1 ? '' : 's'} ${shown.join(' ')}${more}`
}
const why = ({ reason }: Entry): string => clause(': ', reason)
const volumes = (e: Entry): string => {
  const names = [e.volumes].flat().map(asText)
  return `the volume${names.length > 1 ? 's' : ''} ${names.join(', ')}`
}

/** As in `forbidden 3 times, forged once`. */
const tallies = (counts: unknown): string =>
  Object.entries(counts ?? {})
    .map(([what, count]) => `${what} ${count === 1 ? 'once' : `${asText(count)} times`}`)
    .join(', ')
const secretChanges = new Map(Object.entries({ set: 'set', delete: 'deleted', rekey: 'encrypted anew' }))

const sentences: Partial<Record<EntryType, (entry: Entry) => string>> = {
  'workload.applied': (e) =>
    `${actorName(e.actor)} asked for ${asText(e.kind)} ${asText(e.workload)}, generation ${asText(e.generation)}` +
    `${e.change === 'apply' ? '' : clause(', by a ', e.change)}${e.change === 'scale' ? clause(' to ', e.replicas) : ''}${pickedSlots(e)}` +
    `${e.change === 'rollback' ? clause(' to the spec of generation ', e.written) : ''}` +
    `${writtenBy(e.author, e.actor)}${program(e)}`,
  'workload.stated': (e) =>
    `holds what ${actorName(e.author)} signed as the spec of ${asText(e.workload)} in generation ${asText(e.written)}`,
  'workload.superseded': (e) => `a change by ${actorName(e.actor)} lost to another of the same generation`,
  'workload.released': (e) =>
    `let generation ${asText(e.generation)} of ${asText(e.workload)} start${clause(' after ', e.after)}`,
  'workload.deleted': (e) => `${actorName(e.actor)} deleted ${asText(e.workload)}${why(e)}`,
  'workload.removed': (e) => `${asText(e.workload)} is gone, and its name is free`,
  'workload.pruned': (e) => `pruned what it had kept of ${asText(e.workload ?? e.uid)}`,
  'jobs.closed': (e) => `closed finished jobs for ${actorName(e.actor)} to prune: ${asText(e.count)}`,
  'decisions.pruned': (e) => `pruned closed decisions: ${asText(e.count)}`,
  'instances.pruned': (e) => `pruned ended instances: ${asText(e.count)}`,
  'owner.changed': (e) => `${asText(e.owner)} took over the decisions for ${asText(e.workload ?? e.uid)}`,
  'owner.surveyed': (e) =>
    `learnt that ${asText(e.owner)} took over the decisions for ${asText(e.workloads)} workloads`,
  'decision.made': (e) =>
    `decided to run ${slotOnNode(e)}${Number(asText(e.try)) > 1 ? `, as try ${asText(e.try)}` : ''}`,
  'decision.unsettled': (e) => `does not know whether ${slotOnNode(e)} runs${why(e)}`,
  'decision.placed': (e) => `heard that ${asText(e.node)} has taken ${slotName(e)}`,
  'decision.adopted': (e) => `found ${slotOnNode(e)}, and kept it`,
  'decision.refused': (e) => `heard that ${asText(e.node)} refused ${slotName(e)}${why(e)}`,
  'decision.unloading': (e) => `decided to stop ${slotOnNode(e)}${why(e)}`,
  'decision.unloaded': (e) => `closed ${slotOnNode(e)}, which no longer runs${why(e)}`,
  'decision.ended': (e) => `recorded the end of ${slotOnNode(e)}${clause(': ', exitOf(e))}`,
  'image.pinned': (e) =>
    `holds ${asText(e.image)} of ${asText(e.workload)} to ${asText(e.imageDigest)}, as ${asText(e.node)} resolved it`,
  'place.accepted': (e) =>
    `accepted ${slotName(e)} from ${actorName(e.actor)}` +
    `${writtenBy(e.author, e.changedBy) && `${writtenBy(e.author, e.changedBy)} and changed by ${actorName(e.changedBy)}`}${program(e)}`,
  'place.refused': (e) => `refused ${slotName(e)}${clause(': ', e.message ?? e.reason)}`,
  'unload.accepted': (e) =>
    `agreed ${e.known === false ? 'never to start' : 'to stop'} ${slotName(e)}${clause(' for ', actorName(e.actor))}${why(e)}`,
  'instance.started': (e) => `started ${slotName(e)}${e.restarts ? `, restart ${asText(e.restarts)}` : ''}`,
  'instance.exited': (e) =>
    `${slotName(e)} ${e.final ? 'ended' : 'exited, and is to restart'}${clause(': ', exitOf(e))}`,
  'instance.fenced': (e) => `stopped ${slotName(e)}, since it could not renew its lease`,
  'instance.collected': (e) => `removed the output and files of ${slotName(e)}`,
  'exec.started': (e) =>
    `let ${actorName(e.actor)} run in ${slotName(e)}${e.terminal ? ', on a terminal' : e.stdin ? ', with input' : ''}${program(e)}`,
  'exec.exited': (e) =>
    `the exec of ${actorName(e.actor)} in ${slotName(e)} ended${clause(': ', exitOf(e))}${clause(': ', e.message)}`,
  'hook.finished': (e) =>
    `its ${asText(e.hook)} hook${clause(' of ', e.device)} for ${slotName(e)} ended${clause(': ', exitOf(e))}`,
  'device.changed': (e) =>
    `${actorName(e.actor)} ${e.change === 'ready' ? 'ended the halt of' : `${asText(e.change)}ed`} the device ${asText(e.device)}`,
  'invite.created': (e) =>
    `${actorName(e.actor)} made an invite for the role ${asText(e.role)}${clause(' with the labels ', e.labels)}${clause(': ', e.invite)}`,
  'token.created': (e) =>
    `${actorName(e.actor)} made the ${e.readOnly ? 'read-only ' : ''}token ${asText(e.token)}${clause(' for the scope ', e.scope) || ' with no scope'}`,
  'token.revoked': (e) => `${actorName(e.actor)} revoked the token ${asText(e.token)}`,
  'invite.revoked': (e) => `${actorName(e.actor)} revoked the invite ${asText(e.invite)}`,
  'node.flagged': (e) =>
    `flagged ${asText(e.node)}, since its invite ${asText(e.invite)} was ${e.reason === 'InviteRevoked' ? 'revoked' : 'used too often'}`,
  'node.accepted': (e) => `${actorName(e.actor)} accepted the flagged node ${asText(e.node)}`,
  'node.admitted': (e) => `${actorName(e.actor)} admitted ${asText(e.node)} in the role ${asText(e.role)}`,
  'node.reset': () => 'was reset: it runs nothing, and this log ends',
  'node.reloaded': (e) => `read its node file again, with changes to ${[e.changed].flat().map(asText).join(', ')}`,
  'node.forgotten': (e) => `${actorName(e.actor)} forgot ${asText(e.node)}`,
  'quota.changed': (e) =>
    `${actorName(e.actor)} ${e.change === 'delete' ? 'deleted' : 'set'} the quota ${asText(e.prefix)}${clause(' to ', e.summary)}`,
  'secret.changed': (e) =>
    `${actorName(e.actor)} ${secretChanges.get(asText(e.change)) ?? 'changed'} the secret ${asText(e.secret)}, version ${asText(e.version)}`,
  'secret.delivered': (e) =>
    `gave ${asText(e.node)} secrets for ${slotName(e)}: ${Object.entries(e.secrets ?? {})
      .map(([name, version]) => `${name} (version ${asText(version)})`)
      .join(', ')}`,
  'access.granted': (e) =>
    `granted ${actorName(e.actor)} ${asText(e.access)} on ${slotName(e)}${clause(', port ', e.port)}${clause(', for ', e.for)}${clause(': ', e.path)}`,
  'requests.refused': (e) =>
    `refused requests of ${actorName(e.actor) || 'further members and tokens'}: ${tallies(e.counts)}${e.routes ? ` (${tallies(e.routes)})` : ''}`,
  'strangers.refused': (e) => `refused strangers: ${tallies(e.counts)}`,
  'volume.deleted': (e) => `${actorName(e.actor)} deleted the volume ${asText(e.volume)}`,
  'volume.frozen': (e) => `stopped all use of ${volumes(e)}, for a move to ${asText(e.to)} by ${actorName(e.actor)}`,
  'volume.reserved': (e) => `agreed to receive ${volumes(e)} from ${asText(e.from)}`,
  'volume.checked': (e) => `found its copy of ${volumes(e)} the same as that on ${asText(e.from)}`,
  'volume.released': (e) => `gave up ${volumes(e)} to ${asText(e.to)}`,
  'volume.taken': (e) => `took over ${volumes(e)} from ${asText(e.from)}`,
  'volume.done': (e) => `closed the move of ${volumes(e)} from ${asText(e.from)} to ${asText(e.to)}`,
  'volume.cancelled': (e) => `${actorName(e.actor)} cancelled the move of ${volumes(e)} to ${asText(e.to)}`,
  'volume.exported': (e) => `let ${actorName(e.actor)} export the volume ${asText(e.volume)}`,
  'volume.imported': (e) =>
    `${actorName(e.actor)} imported the volume ${asText(e.volume)}${e.replaced ? ', in place of what it held' : ''}`,
  'volume.seeded': (e) => `filled the new volume ${asText(e.volume)} with ${asText(e.seed)}`,
  'log.pruned': (e) => {
    const logs = (Array.isArray(e.logs) ? e.logs : [e]) as (Record<string, unknown> | null)[]
    const starts = logs.map((log) => `${asText(log?.node)} from entry ${asText(log?.first)}`)
    return `now holds the log of ${starts.join(', of ')}${e.unwitnessed ? ', without waiting for a witness' : ''}${why(e)}`
  },
  'log.forked': (e) => `${asText(e.node)} is out${why(e)}`,
}

/** Left out of a description: every entry has them, or only a program can read them. */
const hiddenFields = new Set([
  'v',
  'index',
  'prev',
  'time',
  'type',
  'actor',
  'uid',
  'nodeId',
  'record',
  'header',
  'seq',
])

/** One sentence on what the log's node did or learnt. It may hold control characters, so escape it for a terminal. */
export function describeEntry(entry: Entry): string {
  const sentence = Object.hasOwn(sentences, entry.type) ? sentences[entry.type] : undefined
  if (sentence) return sentence(entry)
  const fields = Object.entries(entry).filter(([key]) => !hiddenFields.has(key))
  return `${entry.type}${clause(' by ', actorName(entry.actor))}: ${fields.map(([key, value]) => `${key}=${key === 'slot' ? slotText(value) : asText(value)}`).join(' ')}`
}
