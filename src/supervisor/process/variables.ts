import { spawnSync } from 'node:child_process'
import { quote } from '../../system/programs.ts'
import { BerthError } from '../../util/errors.ts'

// A shell drops or changes some variables. Those pass it under an alias, whose value is NAME=VALUE, and `env -S` then
// gives them their own names. So no name or value is ever part of a script or a command line.

export interface Invocation {
  argv: string[]
  env: Record<string, string>
}

const envProgram = '/usr/bin/env'

/** Those that dash or bash resets, rejects or obeys even when a script exports them. */
const shellOwned =
  /^(_|BASH\w*|COMP_\w+|DIRSTACK|EPOCH\w+|EXECIGNORE|FUNCNAME|GROUPS|HISTCMD|LINENO|OPT(ERR|IND)|PIPESTATUS|POSIXLY_CORRECT|PPID|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|TMOUT)$/

const loaderVariable = /^(LD_\w+|GLIBC_TUNABLES)$/

/** Whether a shell script could name it. dash drops every other variable. */
export function isIdentifier(name: string): boolean {
  return /^[A-Za-z_]\w*$/.test(name)
}

/** Node's own error message would quote the value, which may be a secret. */
export function checkVariable(name: string, value: string): void {
  if (!/^[^=*\p{Cc}]+$/u.test(name)) throw new BerthError('invalid', `${JSON.stringify(name)} cannot name a variable`)
  if (value.includes('\0')) throw new BerthError('invalid', `the variable ${name} holds a NUL byte`)
}

/** The aliases of these variables, and the argument with which `env -S` takes them back. */
function aliasesOf(
  env: Record<string, string>,
  names: string[],
  prefix: string,
): { aliases: Record<string, string>; split: string } {
  for (const name of names) checkVariable(name, env[name] ?? '')
  const aliases = Object.fromEntries(names.map((name, index) => [`${prefix}${index}`, `${name}=${env[name]}`]))
  const keys = Object.keys(aliases)
  return { aliases, split: [...keys.map((key) => `-u ${key}`), '--', ...keys.map((key) => `\${${key}}`)].join(' ') }
}

let splits: boolean | undefined

/** BusyBox's `env` does not. */
function envSplits(): boolean {
  splits ||= spawnSync(envProgram, ['-S', '-- A=1'], { stdio: 'ignore', env: {} }).status === 0
  return splits
}

/** The same invocation, but such that a shell which only execs it changes no variable. Every name is an identifier. */
export function throughShell({ argv, env }: Invocation): Invocation {
  const names = Object.keys(env).filter((name) => !isIdentifier(name) || shellOwned.test(name))
  if (names.length === 0 || argv.length === 0) return { argv, env }
  if (!envSplits()) {
    const odd = names.find((name) => !isIdentifier(name))
    if (odd === undefined) return { argv, env }
    throw new BerthError(
      'invalid',
      `passing the variable ${odd} takes an ${envProgram} with -S. Install coreutils 8.30 or later`,
    )
  }
  // `env` itself must not obey these.
  names.push(...Object.keys(env).filter((name) => loaderVariable.test(name)))
  const { aliases, split } = aliasesOf(env, names, 'BERTH_ALIAS_')
  const plain = Object.fromEntries(Object.entries(env).filter(([name]) => !names.includes(name)))
  // `env` would take a program with "=" in its path for one more variable.
  const program = argv[0]?.includes('=') ? ['/usr/bin/nice', '-n', '0', '--', ...argv] : argv
  return { argv: [envProgram, '-S', split, ...program], env: { ...plain, ...aliases } }
}

/** Words to which a shell gives no meaning of its own. */
const plainWords = /^[\w./+-]+( +[\w./:,=@%+-]+)*$/
const shellWords =
  /^(\.|alias|break|case|cd|command|continue|eval|exec|exit|export|for|hash|if|read|readonly|return|set|shift|source|time|times|trap|type|ulimit|umask|unset|until|wait|while)$/

/**
 * For a command that is `sh -c SCRIPT`, with variables that dash would drop: one that passes them on. Which shell does
 * is found out where it runs, which may be in a container. If none does it fails where that is `required`, and
 * otherwise warns. Its `env` is to be added.
 */
export function inKeepingShell({ argv, env }: Invocation, required = false): Invocation {
  const names = Object.keys(env).filter((name) => !isIdentifier(name))
  const [shell, flag, ...rest] = argv
  if (names.length === 0 || flag !== '-c' || (shell !== '/bin/sh' && shell !== 'sh')) return { argv, env: {} }
  const line = rest[0]?.trim().replace(/^exec +(?!-)/, '') ?? ''
  const words = line.split(/ +/)
  if (plainWords.test(line) && !shellWords.test(words[0] ?? '')) return { argv: words, env: {} }

  const { aliases, split } = aliasesOf(env, names, 'BERTH_SHELL_')
  const lacking =
    'berth: /bin/sh drops variables with names like a.b, and there is no /bin/bash. Run the program itself, as a list'
  const script = [
    'BERTH_ENV=/usr/bin/env; [ -x $BERTH_ENV ] || BERTH_ENV=/bin/env',
    'case $($BERTH_ENV -i a.b=1 /bin/sh -c $BERTH_ENV) in *a.b=1*) ;; *)',
    // With -p, bash takes no functions or options from variables.
    `  [ -x /bin/bash ] && exec $BERTH_ENV -S ${quote(split)} /bin/bash --posix -p -c "$@"`,
    `  echo ${quote(lacking)} >&2${required ? '; exit 126' : ''}`,
    'esac',
    `unset ${Object.keys(aliases).join(' ')}`,
    'exec /bin/sh -c "$@"',
  ]
  return { argv: ['/bin/sh', '-c', script.join('\n'), 'berth', ...rest], env: aliases }
}
