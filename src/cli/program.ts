import { resolve } from 'node:path'
import { CommanderError, Option, Command as Parser } from 'commander'
import { BerthClient } from '../api/client.ts'
import { defaultDir } from '../api/defaults.ts'
import { version } from '../model/version.ts'
import { BerthError, messageOf } from '../util/errors.ts'
import { type Command, type Context, exit, type Flag, type Group } from './command.ts'
import { printableLines } from './terminal.ts'
import { refuseSlotInName, withHint } from './usage-hints.ts'

export const globalFlags: Flag[] = [
  {
    flags: '--dir <dir>',
    description: "the node's state folder (or BERTH_DIR). Without it, BERTH_TOKEN is used if it is set",
  },
  { flags: '--json', description: 'print results as JSON' },
  { flags: '--debug', description: 'print the stack trace of an error' },
]

/** Parses `words`, runs the command that they name, and resolves with its exit status. */
export async function runProgram(
  commands: (Command | Group)[],
  words: string[],
  taskOf?: (name: string) => string | undefined,
): Promise<number> {
  let status: number = exit.done
  const program = new Parser('berth')
    .description('Runs workloads on a group of machines that has no server.')
    .version(version, '-V, --version', 'print the version')
    .helpOption('-h, --help', 'print this help')
    .commandsGroup('Help:')
    .helpCommand('help [command]', 'print the help of a command')
    .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
    .configureOutput({
      outputError: (text, write) => write(printableLines(withHint(text, words).replace(/^error:/, 'berth:'))),
    })
    .exitOverride()
  for (const flag of globalFlags) program.addOption(optionOf(flag))

  const add = (parent: Parser, command: Command | Group, path: string): void => {
    const { usage, summary, details, examples } = command
    const parser = parent.command(usage).summary(summary)
    if (parent === program && taskOf) parser.helpGroup(`${taskOf(parser.name())}:`)
    parser.description(details ? `${summary}.\n\n${details}` : `${summary}.`)
    parser.addHelpText('after', `\nExamples:\n${examples.map((line) => `  ${line}`).join('\n')}`)
    parser.showHelpAfterError(`See: ${path} ${parser.name()} --help`)
    if ('commands' in command) {
      for (const child of command.commands) add(parser, child, `${path} ${parser.name()}`)
      return
    }
    for (const flag of command.options ?? []) parser.addOption(optionOf(flag))
    for (const child of command.subcommands ?? []) add(parser, child, `${path} ${parser.name()}`)
    parser.hook('preSubcommand', dropOwnFlags)
    parser.action(async () => {
      refuseSlotInName(command, parser.processedArgs)
      status =
        (await command.run(contextOf(program.opts(), command), parser.opts(), ...parser.processedArgs)) ?? exit.done
    })
  }
  for (const command of commands) add(program, command, 'berth')

  try {
    await program.parseAsync(words, { from: 'user' })
    return status
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error
    return error.exitCode === 0 ? exit.done : exit.usage
  }
}

/** Commander would take a command's flags for those of its subcommand too, and demand the required ones. */
function dropOwnFlags(parser: Parser, child: Parser): void {
  const given = parser.options.find((option) => parser.getOptionValueSource(option.attributeName()) === 'cli')
  if (given) child.error(`error: unknown option '${given.long}'`)
  for (const option of parser.options) option.makeOptionMandatory(false).hideHelp()
}

function contextOf({ dir: given, json = false, debug = false }: Partial<Context>, { local }: Command): Context {
  // An unset variable in a script must not pick some other node.
  if (given === '') throw new BerthError('invalid', '--dir is empty. Give it the state folder')
  const dir = resolve(given ?? defaultDir())
  const token = given === undefined && !local ? process.env.BERTH_TOKEN : undefined
  const access = token === undefined ? { dir } : { token }
  return { dir, json, debug, access, client: new BerthClient(access) }
}

function optionOf(flag: Flag): Option {
  const option = new Option(flag.flags, flag.description).makeOptionMandatory(flag.required ?? false)
  const parse = (text: string): unknown => {
    try {
      return flag.parse ? flag.parse(text) : text
    } catch (error) {
      throw new BerthError('invalid', `${option.long}: ${messageOf(error)}`)
    }
  }
  if (flag.env) option.env(flag.env)
  if (flag.default !== undefined) option.default(parse(flag.default), flag.default)
  if (flag.choices) return option.choices(flag.choices)
  if (flag.repeats) return option.argParser((text, earlier: unknown[] = []) => [...earlier, parse(text)])
  return flag.parse ? option.argParser(parse) : option
}
