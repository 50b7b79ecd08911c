import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { defaultDir } from '../../src/api/defaults.ts'
import { type Command, type Group, nameOf } from '../../src/cli/command.ts'
import { allCommands, commands } from '../../src/cli/commands/index.ts'
import { runProgram } from '../../src/cli/program.ts'
import { formatInvite } from '../../src/wire/invite.ts'
import { berth, berthInShell, berthWords, execute, onTerminal, scratch, standIn } from './program.ts'

const leaves = (list: (Command | Group)[], prefix: string[] = []): { path: string[]; command: Command }[] =>
  list.flatMap((command) => {
    const path = [...prefix, nameOf(command)]
    return 'commands' in command
      ? leaves(command.commands, path)
      : [{ path, command }, ...leaves(command.subcommands ?? [], path)]
  })

describe('help', () => {
  test('each command is listed under its own name', async () => {
    expect((await allCommands()).map(nameOf)).toEqual(Object.keys(commands))
  })

  test('each command has an example that parses, and runs that command', async () => {
    const ran: string[] = []
    const disarm = (command: Command | Group, path: string): Command | Group =>
      'commands' in command
        ? { ...command, commands: command.commands.map((one) => disarm(one, `${path} ${nameOf(one)}`) as Command) }
        : {
            ...command,
            subcommands: command.subcommands?.map((one) => disarm(one, `${path} ${nameOf(one)}`) as Command),
            run: async () => void ran.push(path),
          }
    const all = (await allCommands()).map((command) => disarm(command, nameOf(command)))
    for (const { path, command } of leaves(all)) {
      const own = command.examples.flatMap(
        (line) => line.match(new RegExp(`berth (${path.join(' ')}\\b[^|<>)#&]*)`))?.[1] ?? [],
      )
      expect(own, path.join(' ')).not.toEqual([])
      for (const line of own) {
        const words = (line.match(/'[^']*'|"[^"]*"|\S+/g) ?? []).map((word) => word.replace(/^['"]|['"]$/g, ''))
        expect(await runProgram(all, words), line).toBe(0)
        expect(ran.pop(), line).toBe(path.join(' '))
      }
    }
  })

  test('--help prints the flags and the examples, and --version the release', async () => {
    const dir = scratch()
    const help = await berth(dir, 'node', 'drain', '--help')
    expect(help).toMatchObject({ status: 0, stderr: '' })
    expect(help.stdout).toMatch(/--timeout.*--dir.*Examples:\n {2}berth node drain n2/s)
    expect((await berth(dir, '--help')).stdout).toMatch(
      /^Set up:\n {2}demo .*^Run work:\n {2}run .*^Help:\n {2}completion /ms,
    )
    const { version } = JSON.parse(readFileSync('package.json', 'utf8'))
    expect(await berth(dir, '--version')).toEqual({ status: 0, stdout: `${version}\n`, stderr: '' })
  })

  test('docs/cli.md and docs/api.md are up to date', async () => {
    const ran = await execute(scratch(), [process.execPath, 'scripts/reference.mjs', '--check'])
    expect(ran).toMatchObject({ status: 0, stderr: '' })
  })
})

test.each([
  [[], 'Usage: berth'],
  [['aply'], 'Did you mean apply?'],
  [['ps', '--wach'], 'Did you mean --watch?'],
  [['stop', 'web'], "unknown command 'stop'\nTo stop a service: berth suspend NAME"],
  [['node', 'ls'], 'To list nodes: berth nodes'],
  [['nodes', 'drain', 'n1'], 'berth node --help'],
  [['exec', 'web', 'ls', '-l'], 'put -- before the program'],
  [['logs', 'web/0'], 'Give it as: web --slot 0'],
  [['ps', '--dir', ''], '--dir is empty'],
  [['invite', '--role', 'boss'], 'peer, worker, client, auditor'],
  [['scale', 'web', 'many'], '"many" is not a whole number'],
  [['wait', 'web', '--for', 'condition=Redy'], '"Redy" is not a condition. Use Ready,'],
  [['wait', 'web', '--for', 'delete', '--timeout', '30'], '--timeout: "30" has no unit. Did you mean 30s?'],
  [['run'], 'there is nothing to run'],
  [['apply', '-f', '/no/such.yaml'], 'cannot read /no/such.yaml: there is no such file'],
  [['node', 'label', 'n1', 'disk'], 'neither KEY=VALUE'],
  [['completion', 'csh'], 'Use bash, zsh or fish'],
  [['daemon', '--label', 'zone=a b', '--listen', '127.0.0.1:0'], '--label: zone must be'],
])('berth %j is bad usage', async (args, message) => {
  expect(await berth(scratch(), ...args)).toEqual({ status: 2, stdout: '', stderr: expect.stringContaining(message) })
})

test('--join given twice is refused for that, and not as a damaged invite', async () => {
  const [one, other] = ['a', 'b'].map((digit) =>
    formatInvite({
      mesh: digit.repeat(32),
      inviter: digit.repeat(64),
      secret: digit.repeat(32),
      addresses: ['127.0.0.1:1'],
    }),
  )
  const ran = await berth(scratch(), 'daemon', '--listen', '127.0.0.1:0', '--join', one, '--join', other)
  expect(ran).toEqual({ status: 2, stdout: '', stderr: expect.stringContaining('more than one invite') })
})

test("forget warns of the node with that name, though another's id starts with the same letters", async () => {
  const nodes = [
    { name: 'away', role: 'worker', id: 'db'.repeat(32), online: false },
    { name: 'db', role: 'worker', id: '01'.repeat(32), online: true },
  ]
  const self = { name: 'home', role: 'peer', id: '02'.repeat(32) }
  const dir = await standIn(({ url }, answer) => answer.end(JSON.stringify(url === '/v1/self' ? self : nodes)))
  const { stdout } = await execute(dir, onTerminal('node forget db'), { input: 'n\n' })
  expect(stdout).toMatch(/db is online now.*db was not forgotten/s)
})

test.each([
  [{ role: 'client' }, 'home', 'only a peer can forget a node. Run this on one\n'],
  [{ role: 'peer', principal: { kind: 'user' } }, 'home', 'Run this on one, as the user of its daemon'],
  [{ role: 'peer' }, 'hom', 'there is no node "hom"'],
  [{ role: 'peer' }, 'office', 'a node cannot forget itself'],
  [{ role: 'peer' }, 'home', 'no terminal to ask on. Add --yes'],
])('forget asks for --yes only if that would help: %j, %s', async (self, name, message) => {
  const nodes = ['office', 'home'].map((name, at) => ({ name, role: 'peer', id: String(at).repeat(64) }))
  const dir = await standIn(({ url }, answer) =>
    answer.end(JSON.stringify(url === '/v1/self' ? { ...nodes[0], ...self } : nodes)),
  )
  expect((await berth(dir, 'node', 'forget', name)).stderr).toContain(message)
})

test.each([
  ['[::1]:2', true],
  ['192.0.2.1:2', false],
])('an invite or a token whose second peer is at %s comes with a warning: %s', async (address, warns) => {
  const mesh = 'a'.repeat(32)
  const peers = ['127.0.0.1:1', address].map((one, at) => ({ id: String(at).repeat(64), addresses: [one] }))
  const [{ id: inviter, addresses }, ...others] = peers
  const invite = formatInvite({ mesh, inviter, secret: mesh, addresses, others })
  const dir = await standIn(({ url }, answer) =>
    answer.end(JSON.stringify(url === '/v1/invites' ? { invite } : { mesh, peers, unconfirmed: [] })),
  )
  const invited = await berth(dir, 'invite', '--role', 'worker')
  expect(invited.stdout).toBe(`${invite}\n`)
  for (const { status, stderr } of [invited, await berth(dir, 'token', 'create', 'ci', '--admin')])
    expect([status, stderr.includes(`holds only 127.0.0.1:1, ${address}, so no other machine`)]).toEqual([0, warns])
})

test('with no daemon there is one message, and a stack trace only with --debug', async () => {
  const dir = scratch()
  const stderr = `berth: no daemon is running in ${dir}. Start one with "berth daemon", or name its folder with --dir\n`
  expect(await berth(dir, 'ps')).toEqual({ status: 1, stdout: '', stderr })
  expect(await berth(dir, 'run', '--', 'echo', '--debug')).toEqual({ status: 125, stdout: '', stderr })
  expect((await berth(dir, '--debug', 'ps')).stderr).toMatch(/\n +at /)
})

test('the default folder follows the user and the environment', () => {
  const HOME = '/home/ada'
  expect(defaultDir({ HOME, BERTH_DIR: '/b' }, 0)).toBe('/b')
  expect(defaultDir({ HOME, XDG_STATE_HOME: '/s' }, 0)).toBe('/var/lib/berth')
  expect(defaultDir({ HOME, XDG_STATE_HOME: '/s' }, 1000)).toBe('/s/berth')
  expect(defaultDir({ HOME, XDG_STATE_HOME: 'relative' }, 1000)).toBe('/home/ada/.local/state/berth')
})

test.each([['ps'], ['--help'], ['run', '--', 'true']])('berth %s loads no library of the daemon', async (...args) => {
  const dir = scratch()
  const hooks = `import { appendFileSync } from 'node:fs'
    export function load(url, context, next) { appendFileSync(${JSON.stringify(join(dir, 'loaded'))}, url + '\\n'); return next(url, context) }`
  writeFileSync(join(dir, 'hooks.mjs'), hooks)
  writeFileSync(
    join(dir, 'spy.mjs'),
    `import { register } from 'node:module'; register('./hooks.mjs', import.meta.url)`,
  )
  await execute(dir, [process.execPath, '--import', join(dir, 'spy.mjs'), berthWords[1], ...args])
  const loaded = readFileSync(join(dir, 'loaded'), 'utf8').split('\n')
  const code = loaded.map((url) => (url.startsWith('file:') ? readFileSync(new URL(url), 'utf8') : '')).join()
  expect(code).toContain('BerthClient')
  expect(code.match(/ZodError|Packr|libp2p|YAMLParseError|classic-level/)?.[0]).toBeUndefined()
})

describe('a daemon that misbehaves', () => {
  test('one that goes away after the request was sent leaves the outcome unknown', async () => {
    const dir = await standIn((request) => request.socket.destroy())
    const stderr = 'berth: the daemon went away before it answered, so the outcome is unknown. It is safe to repeat\n'
    expect(await berth(dir, 'delete', 'web')).toEqual({ status: 3, stdout: '', stderr })
  })

  test('a restart whose answer is lost says how to repeat it without restarting twice', async () => {
    const dir = await standIn((request, answer) =>
      request.method === 'GET' ? answer.end('{"generation": 4}') : request.socket.destroy(),
    )
    const { status, stderr } = await berth(dir, 'restart', 'web')
    expect([status, stderr]).toEqual([3, expect.stringContaining('safe to repeat with --if-generation 4')])
  })

  test('its text cannot command the terminal, in a table, in JSON or in an error', async () => {
    const message = 'a\x1b[2Jb\x9b\u202ec\nd'
    const dir = await standIn((request, answer) => {
      if (request.method === 'GET') answer.end(JSON.stringify([{ id: 'i', state: 'exited', ports: {}, message }]))
      else answer.writeHead(409).end(JSON.stringify({ code: 'conflict', message }))
    })
    expect((await berth(dir, 'ps')).stdout).toContain('a\\u{1b}[2Jb\\u{9b}\\u{202e}c\\u{a}d\n')
    expect((await berth(dir, 'settle')).stderr).toBe('berth: a\\u{1b}[2Jb\\u{9b}\\u{202e}c\nd\n')
    const { stdout } = await berth(dir, 'ps', '--json')
    expect(stdout).toMatch(/^[ -~\n]+$/)
    expect(JSON.parse(stdout)[0].message).toBe(message)
  })
})

test('a closed pipe is no error, and hides no failure', async () => {
  const unsettled = { id: 'd', node: 'n2', state: 'unsettled', madeAt: new Date().toISOString() }
  const dir = await standIn((_, answer) => answer.end(JSON.stringify(Array(10_000).fill(unsettled))))
  const piped = (command: string) =>
    execute(dir, ['bash', '-c', `set -o pipefail; ${berthInShell} ${command} | head -1`])
  expect(await piped('decisions')).toMatchObject({ status: 0, stderr: '' })
  expect(await piped('settle')).toMatchObject({ status: 3, stderr: expect.not.stringContaining('EPIPE') })
})

test('bash completes commands, flags, choices and names', async () => {
  const workload = { name: 'web', spec: {}, status: { conditions: [], slots: {} } }
  const dir = await standIn((_, answer) => answer.end(JSON.stringify([workload])))
  const lines = ['su', 'node dr', '--json wait web --f', 'invite --role w', 'scale w']
  const tries = lines.map(
    (line) => `COMP_WORDS=(berth ${line}); COMP_CWORD=${line.split(' ').length}; _berth; echo "\${COMPREPLY[*]}"`,
  )
  const script = `berth() { ${berthInShell} "$@"; }; source <(berth completion bash); ${tries.join('; ')}`
  expect(await execute(dir, ['bash', '-c', script])).toEqual({
    status: 0,
    stdout: 'suspend\ndrain\n--for\nworker\nweb\n',
    stderr: '',
  })
})

test('bash completes names from --dir though a token is set', async () => {
  const workload = { name: 'web', spec: {}, status: { conditions: [], slots: {} } }
  const dir = await standIn((_, answer) => answer.end(JSON.stringify([workload])))
  const script = `berth() { ${berthInShell} "$@"; }; source <(berth completion bash); export BERTH_TOKEN=other
    COMP_WORDS=(berth --dir "$BERTH_DIR" scale w); COMP_CWORD=4; _berth; echo "\${COMPREPLY[*]}"`
  expect((await execute(dir, ['bash', '-c', script])).stdout).toBe('web\n')
})
