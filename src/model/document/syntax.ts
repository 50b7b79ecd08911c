import {
  type Alias,
  Composer,
  type CST,
  type Document,
  isAlias,
  isScalar,
  Lexer,
  type ParsedNode,
  Parser,
  visit,
  type YAMLError,
} from 'yaml'
import { limits } from '../limits.ts'
import type { Source } from './source.ts'

const quoteIt = 'If it is meant as text, put the whole value in quotes'
const aliasRemedy = `"*" and "&" start an alias and an anchor. ${quoteIt}`
const tabRemedy = 'a tab cannot indent YAML. Use spaces'

const remedies: Partial<Record<YAMLError['code'], string>> = {
  BLOCK_AS_IMPLICIT_KEY: `a key cannot start here. Check the indent of this line and the next, or quote a value that holds ": "`,
  MULTILINE_IMPLICIT_KEY: 'this is not "key: value". Check the indent, and that a space follows the colon',
  BAD_DQ_ESCAPE: 'a backslash in double quotes starts an escape. Double it, or use single quotes',
  BAD_ALIAS: aliasRemedy,
  BAD_SCALAR_START: `a value cannot start with this character. ${quoteIt}`,
}

/** Mistakes for which the library's error would mislead, recognised by a pattern in their line. */
const commonMistakes: [RegExp, string][] = [
  [/^```/, 'this is a Markdown fence. Remove the lines that start with ```'],
  [/^\s*\/[/*]/, 'a comment starts with "#"'],
  [/^[\w -]*:?\u00a0/, 'this line holds a no-break space. Type a plain space in its place'],
  [/^ +\t/, tabRemedy],
  [/: [*&]\S* /, aliasRemedy],
]

function describe({ code, message, pos: [offset] }: YAMLError, text: string): [offset: number, message: string] {
  // An opening fence is only noticed further down.
  const at = text.startsWith('```') ? 0 : offset
  const [line = ''] = text.slice(text.slice(0, at).lastIndexOf('\n') + 1, at + 200).split('\n')
  const mistake = commonMistakes.find(([look]) => look.test(line.slice(0, 200)))?.[1]
  return [at, mistake ?? remedies[code] ?? `${message}. Check indents, commas, quotes and brackets`]
}

/** The top node of each document that is well formed and not empty. The others' errors are reported. */
export function parseDocuments(source: Source): ParsedNode[] {
  let documents = compose(source.text, source)
  if (documents.some(({ errors }) => errors.some(({ code }) => code === 'TAB_AS_INDENT'))) {
    documents = composeWithoutTabs(documents, source)
  }
  return documents.flatMap(({ contents, errors: [error] }) => {
    // A document's later syntax errors are mostly caused by its first.
    if (error) source.report(...describe(error, source.text))
    const empty = isScalar(contents) && contents.value === null && !contents.source
    return error || !contents || empty ? [] : [contents]
  })
}

/** What each alias stands for: the latest node above it that has its anchor. */
export function aliasTargets(document: ParsedNode): Map<Alias, ParsedNode | undefined> {
  const anchors = new Map<string, ParsedNode>()
  const targets = new Map<Alias, ParsedNode | undefined>()
  visit(document, {
    Node: (_, node) => {
      if (isAlias(node)) targets.set(node, anchors.get(node.source))
      else if (node.anchor) anchors.set(node.anchor, node as ParsedNode)
    },
  })
  return targets
}

/** Reports the tabs, and reads on as if each were a space, so that a file's other errors come with them. */
function composeWithoutTabs(documents: Document.Parsed[], source: Source): Document.Parsed[] {
  const offsets = documents.flatMap(({ errors }) =>
    errors.flatMap(({ code, pos }) => (code === 'TAB_AS_INDENT' ? [pos[0]] : [])),
  )
  for (const offset of offsets) source.report(offset, tabRemedy)
  const spaced = source.text.replace(/^[ \t-]+/gm, (indent) => indent.replaceAll('\t', ' '))
  // Where that guess at the indent is wrong, its errors are not the author's.
  return compose(spaced, source).filter(({ errors, range: [start, , end] }) => {
    return errors.length === 0 || !offsets.some((offset) => start <= offset && offset <= end)
  })
}

function compose(text: string, source: Source): Document.Parsed[] {
  // The library's own search for repeated keys takes quadratic time.
  const composer = new Composer({ schema: 'core', merge: false, uniqueKeys: false, resolveKnownTags: false })
  return [...composer.compose(boundedTokens(text, source), true, text.length)]
}

/** Applies the limits while it parses, before the library recurses or builds anything large. */
function* boundedTokens(text: string, source: Source): Generator<CST.Token> {
  const parser = new Parser()
  let count = 0
  let errorTokens = 0
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) {
      if (token.type === 'error' && ++errorTokens > limits.problemsSought) {
        source.stop(token.offset, 'this does not look like YAML or JSON. Is it the right file?')
      }
      yield token
    }
    if (parser.stack.length > limits.nesting) {
      source.stop(parser.offset, `this is nested more than ${limits.nesting} deep. Check the brackets and indents`)
    }
    if (++count > limits.documentTokens) {
      source.stop(parser.offset, `the file has more than ${limits.documentTokens} words and signs. Split it`)
    }
  }
  yield* parser.end()
}
