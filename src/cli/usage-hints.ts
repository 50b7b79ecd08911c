import { BerthError } from '../util/errors.ts'
import { type Command, commandWords } from './command.ts'

// Remedies for command lines that would be right in Docker or kubectl, or that are near to right here.

/** By the first words of a command line that the parser has refused. */
const equivalents = new Map<string, string>([
  ['stop', 'To stop a service: berth suspend NAME. To stop a job: berth cancel NAME'],
  ['kill', 'To stop a service: berth suspend NAME. To stop a job: berth cancel NAME'],
  ['start', 'To start a suspended workload: berth resume NAME. To start this node: berth up'],
  ['rm', 'To remove a workload: berth delete NAME'],
  ['down', 'To remove an app: berth delete --app NAME'],
  ['status', 'To list workloads: berth get. To list nodes: berth nodes'],
  ['ls', 'To list workloads: berth get. To list their instances: berth ps'],
  ['list', 'To list workloads: berth get. To list their instances: berth ps'],
  ['describe', 'To show a workload: berth get NAME. To see why it waits: berth explain NAME'],
  ['inspect', 'To show a workload: berth get NAME. To see why it waits: berth explain NAME'],
  ['compose', 'To run a Compose project: berth apply -f compose.yaml'],
  ['join', 'To join a mesh: berth up --join INVITE'],
  ['port-forward', 'To reach a port: berth forward NAME LOCAL:PORTNAME'],
  ['node list', 'To list nodes: berth nodes'],
  ['node ls', 'To list nodes: berth nodes'],
  ['device list', 'To list devices: berth devices'],
  ['device ls', 'To list devices: berth devices'],
  ['secret get', 'A secret is never given back. To list their names: berth secret list'],
])

/** `refusal` is the parser's message about `words`. The result has a remedy, if one is known, in place of its guess. */
export function withHint(refusal: string, words: string[]): string {
  const hint = hintFor(refusal, words)
  return hint ? `${refusal.split('\n')[0]}\n${hint}\n` : refusal
}

function hintFor(refusal: string, words: string[]): string | undefined {
  const [first = '', second] = commandWords(words)
  if (refusal.includes('unknown command')) return equivalents.get(`${first} ${second}`) ?? equivalents.get(first)
  if (refusal.includes('too many arguments')) {
    if (first === 'nodes' || first === 'devices') return `To change one, see: berth ${first.slice(0, -1)} --help`
    if (first === 'secret' && second === 'set') return 'Give the value on stdin: berth secret set NAME < FILE'
  }
  // The parser's own guess is better if the option is near to one of Berth's.
  const isOfProgram = refusal.includes('unknown option') && !refusal.includes('Did you mean') && !words.includes('--')
  if (isOfProgram && (first === 'run' || first === 'exec'))
    return `If it is your program's, put -- before the program, as in: berth ${first === 'run' ? 'run' : 'exec NAME'} -- ls -l`
  return undefined
}

/** Listings and errors write a slot as NAME/SLOT, so that is given as a name. */
export function refuseSlotInName({ usage, options = [] }: Command, [given]: unknown[]): void {
  const [, name, slot] = (typeof given === 'string' && /^([\w.-]+)\/([^/]+)$/.exec(given)) || []
  if (name && /^\S+ [<[]name/.test(usage) && options.some(({ flags }) => flags.startsWith('--slot ')))
    throw new BerthError('invalid', `a slot is not part of the name. Give it as: ${name} --slot ${slot}`)
}
