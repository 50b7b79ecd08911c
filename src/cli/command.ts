import type { BerthClient, ClientOptions } from '../api/client.ts'
import { type ErrorCode, hasCode } from '../util/errors.ts'

// A command is data: the parser, the help, docs/cli.md and shell completion are all made from it.

export interface Context {
  /** The node's state folder, as an absolute path. */
  dir: string
  json: boolean
  debug: boolean
  client: BerthClient
  /** What `client` was made with: the folder, or a token. */
  access: ClientOptions
}

export interface Flag {
  /** In commander's notation, as in `-f, --file <file>`. `--dry-run` is given to `run` as `dryRun`. */
  flags: string
  description: string
  required?: boolean
  /** It may be given again, and `run` gets a list. */
  repeats?: boolean
  choices?: readonly string[]
  default?: string
  /** The variable that stands in for it. */
  env?: string
  /** What it throws is reported as bad usage of this flag. */
  parse?(text: string): unknown
}

interface Described {
  /** The name, then its arguments in commander's notation, as in `scale <name> <replicas>`. */
  usage: string
  /** One line, with no full stop. */
  summary: string
  details?: string
  /** Whole command lines. */
  examples: string[]
}

export interface Command<Options = object, Args extends unknown[] = unknown[]> extends Described {
  options?: Flag[]
  /** It is about this machine's own daemon, whatever `BERTH_TOKEN` says. */
  local?: boolean
  /** Commands whose first word is this one's, such as `invite list`. They take none of its flags. */
  subcommands?: Command[]
  /** Resolves with the exit status, or with nothing for 0. Heavy modules are imported in here. */
  run(context: Context, options: Options, ...args: Args): Promise<number | undefined> | Promise<void>
}

/** Commands that share a first word, such as `node drain`. */
export interface Group extends Described {
  commands: Command[]
}

export const exit = { done: 0, failed: 1, usage: 2, unknown: 3 } as const

/** Of `run` and `exec`, whose other statuses are the command's own. As timeout(1) has it. */
export const noResult = 125

const badInput: ErrorCode[] = ['invalid', 'oversized']

export function exitStatusOf(error: unknown): number {
  if (hasCode(error, ...badInput)) return exit.usage
  return hasCode(error, 'outcome-unknown', 'no-answer') ? exit.unknown : exit.failed
}

export function nameOf({ usage }: Described): string {
  return usage.split(' ')[0] ?? usage
}

/** A command line without its flags, which begins with the command's name. */
export function commandWords(words: string[]): string[] {
  return words.filter((word, at) => !word.startsWith('-') && words[at - 1] !== '--dir')
}
