import type { Section } from './section.ts'
import type { Service } from './service.ts'

/** Splits as Compose does, much like a shell that expands nothing. Nothing if a quote is left open. */
function splitWords(text: string): { words: string[]; operator?: string } | undefined {
  const words: string[] = []
  let word: string | undefined
  let open = ''
  for (let at = 0; at < text.length; at++) {
    const letter = text.charAt(at)
    if (letter === '\\' && open !== "'") {
      if (++at === text.length) return undefined
      word = (word ?? '') + ({ n: '\n', t: '\t' }[text.charAt(at)] ?? text.charAt(at))
    } else if (letter === open) open = ''
    else if (open) word += letter
    else if (letter === '"' || letter === "'") [open, word] = [letter, word ?? '']
    else if (/[ \t\r\n;&|<>]/.test(letter)) {
      if (word !== undefined && !(letter === '>' && /^\d/.test(word))) words.push(word)
      word = undefined
      if (/\S/.test(letter)) return { words, operator: letter }
    } else word = (word ?? '') + letter
  }
  return open ? undefined : { words: word === undefined ? words : [...words, word] }
}

function wordsOf(section: Section): string[] | undefined {
  if (section.tree?.kind === 'list') return section.items().map((item) => item.text() ?? '')
  const text = section.text()
  if (text === undefined) return undefined
  const split = splitWords(text)
  if (!split) return section.refuse('has a quote that is not closed, or ends in a backslash')
  if (split.operator)
    section.warn(
      `ends at its "${split.operator}", as in Compose, since no shell reads it. For a shell, write: sh -c '...'`,
    )
  return split.words
}

export function convertCommand(service: Service): void {
  const [entrypoint, command] = [service.section.get('entrypoint'), service.section.get('command')]
  const [program, args] = [wordsOf(entrypoint), wordsOf(command)]
  if (program?.some((word) => word !== '') !== false) {
    service.set('command', program, entrypoint)
    service.set('args', args, command)
    if (!program && args?.length === 0) service.fields.args = []
  } else if (args?.length) service.set('command', args, command)
  else entrypoint.refuse('is empty, so there is nothing to run. Add a "command"')
}
