#!/usr/bin/env node
import { commandWords, exitStatusOf } from './command.ts'
import { allCommands, commands, taskOf } from './commands/index.ts'
import { runProgram } from './program.ts'
import { endOnClosedPipe, flushed, printError } from './terminal.ts'

const words = process.argv.slice(2)
const [name = ''] = commandWords(words)
const helpFirst = words.slice(0, words.indexOf(name)).some((word) => word === '-h' || word === '--help')
const load = Object.hasOwn(commands, name) && !helpFirst ? commands[name] : undefined

let status: number
try {
  endOnClosedPipe()
  status = await runProgram(load ? [(await load()).command] : await allCommands(), words, taskOf)
} catch (error) {
  printError(error, words.slice(0, words.includes('--') ? words.indexOf('--') : undefined).includes('--debug'))
  status = exitStatusOf(error)
}
// Set first, so that a pipe which turns out to be closed does not turn a failure into a success.
process.exitCode = status
await flushed()
process.exit()
