import type { Entry, EntryType } from './entry.ts'

// Entries in words. A node may write anything in its own log, so no field is taken to be of its proper type.

/** A field as text. */
export function shown(value: unknown): string {
  if (value === undefined || value === null) return ''
  return typeof value === 'object' ? JSON.stringify(value) : String(value)
}

/** As in `alice@n1`. */
export function who(actor: unknown): string {
  const { node, user } = (actor ?? {}) as Record<string, unknown>
  return [shown(user), shown(node)].filter(Boolean).join('@')
}

export function commandLine(command: unknown): string {
  if (!Array.isArray(command)) return shown(command)
  const words = command.map(shown)
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(' ')
}

export function exitOf({ reason, outcome = reason, exitCode, signal }: Entry): string {
  const details = [exitCode === undefined || exitCode === null ? '' : `exit code ${shown(exitCode)}`, shown(signal)]
  return [shown(outcome), ...details].filter(Boolean).join(', ')
}

const clause = (lead: string, value: unknown): string => (shown(value) === '' ? '' : `${lead}${shown(value)}`)
const program = ({ command, image, files }: Entry): string =>
  clause(': ', commandLine(command)) + clause(' in the image ', image) + clause(' with the files ', files)
const copy = ({ workload, slot }: Entry): string => `slot ${shown(slot).slice(0, 15)} of ${shown(workload)}`
const there = (e: Entry): string => `${copy(e)} on ${shown(e.node)}`
const why = ({ reason }: Entry): string => clause(': ', reason)

const sentences: Partial<Record<EntryType, (entry: Entry) => string>> = {
  'workload.applied': (e) =>
    `${who(e.actor)} asked for ${shown(e.kind)} ${shown(e.workload)}, generation ${shown(e.generation)}` +
    `${e.change === 'apply' ? '' : clause(', by a ', e.change)}${program(e)}`,
  'workload.superseded': (e) => `a change by ${who(e.actor)} lost to another of the same generation`,
  'workload.deleted': (e) => `${who(e.actor)} deleted ${shown(e.workload)}${why(e)}`,
  'workload.removed': (e) => `${shown(e.workload)} is gone, and its name is free`,
  'owner.changed': (e) => `${shown(e.owner)} took over the decisions for ${shown(e.workload ?? e.uid)}`,
  'decision.made': (e) => `decided to run ${there(e)}${Number(shown(e.try)) > 1 ? `, as try ${shown(e.try)}` : ''}`,
  'decision.unsettled': (e) => `does not know whether ${there(e)} runs${why(e)}`,
  'decision.placed': (e) => `heard that ${shown(e.node)} has taken ${copy(e)}`,
  'decision.adopted': (e) => `found ${there(e)}, and kept it`,
  'decision.refused': (e) => `heard that ${shown(e.node)} refused ${copy(e)}${why(e)}`,
  'decision.unloading': (e) => `decided to stop ${there(e)}${why(e)}`,
  'decision.unloaded': (e) => `closed ${there(e)}, which no longer runs${why(e)}`,
  'decision.ended': (e) => `recorded the end of ${there(e)}${clause(': ', exitOf(e))}`,
  'place.accepted': (e) => `accepted ${copy(e)} from ${who(e.actor)}${program(e)}`,
  'place.refused': (e) => `refused ${copy(e)}${clause(': ', e.message ?? e.reason)}`,
  'unload.accepted': (e) =>
    `agreed ${e.known === false ? 'never to start' : 'to stop'} ${copy(e)}${clause(' for ', who(e.actor))}${why(e)}`,
  'instance.started': (e) => `started ${copy(e)}${e.restarts ? `, restart ${shown(e.restarts)}` : ''}`,
  'instance.exited': (e) => `${copy(e)} ${e.final ? 'ended' : 'exited, and is to restart'}${clause(': ', exitOf(e))}`,
  'instance.fenced': (e) => `stopped ${copy(e)}, since it could not renew its lease`,
  'instance.collected': (e) => `removed the output and files of ${copy(e)}`,
  'hook.finished': (e) => `its ${shown(e.hook)} hook for ${copy(e)} ended${clause(': ', exitOf(e))}`,
  'invite.created': (e) => `${who(e.actor)} made an invite for the role ${shown(e.role)}`,
  'node.admitted': (e) => `${who(e.actor)} admitted ${shown(e.node)} in the role ${shown(e.role)}`,
  'node.forgotten': (e) => `${who(e.actor)} forgot ${shown(e.node)}`,
  'log.forked': (e) => `${shown(e.node)} is out${why(e)}`,
}

/** In every entry, or of use only to a program. */
const unsaid = new Set(['v', 'index', 'prev', 'time', 'type', 'actor', 'uid', 'nodeId', 'record', 'header'])

/** What the log's node did or learnt. It may hold any character. */
export function describeEntry(entry: Entry): string {
  const sentence = Object.hasOwn(sentences, entry.type) ? sentences[entry.type] : undefined
  if (sentence) return sentence(entry)
  const fields = Object.entries(entry).filter(([key]) => !unsaid.has(key))
  return `${entry.type}${clause(' by ', who(entry.actor))}: ${fields.map(([key, value]) => `${key}=${shown(value)}`).join(' ')}`
}
