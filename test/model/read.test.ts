import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { readNodeFile, readWorkloads } from '../../src/model/document/read.ts'
import { nodeFileSchema } from '../../src/model/node-file.ts'
import { specShape } from '../../src/model/spec.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { refusal, seeded, unfit } from './refusal.ts'

const read = (text) => readWorkloads(Buffer.from(text), 'w.yaml')
const readNode = (text) => readNodeFile(Buffer.from(text), 'n.yaml')
const errorsOf = (text, reader = read) => refusal(() => reader(text))?.split('\n')
const web = 'name: web\ncommand: serve\n'

describe('a workload file', () => {
  const clean = 'name: web\ncommand: |\n  echo é\n  serve\nenv:\n  A: b\n  C: d\n'
  const plain = { name: 'web', command: 'echo é\nserve\n', env: { A: 'b', C: 'd' } }
  const utf16 = (text) => Buffer.from(text, 'utf16le')

  test.each([
    ['as it is', clean],
    ['with a byte-order mark', `\ufeff${clean}`],
    ['with CRLF', clean.replaceAll('\n', '\r\n')],
    ['with CR', clean.replaceAll('\n', '\r')],
    ['as UTF-16LE', utf16(`\ufeff${clean}`)],
    ['as UTF-16BE', utf16(`\ufeff${clean}`).swap16()],
    ['as UTF-16 with no mark', utf16(clean)],
    ['between empty documents', `---\n---\n${clean}---\n# end\n`],
    ['with merge keys', clean.replace('  A: b\n  C: d\n', '  A: b\n  <<: [&x { A: no, C: d }, { C: no }, *x]\n')],
    ['as JSON with tabs', JSON.stringify(plain, null, '\t')],
    ['as a JSON list', JSON.stringify([plain])],
  ])('gives the same workload %s', (_, text) => expect(read(text)).toEqual([parseSpec(plain)]))

  test('holds several, which can share fields', () => {
    const specs = read(`- &a { name: a, image: x, replicas: 2 }\n- { <<: *a, name: b }\n---\n${web}`)
    expect(specs.map(({ name, replicas }) => [name, replicas])).toEqual([
      ['a', 2],
      ['b', 2],
      ['web', 1],
    ])
  })

  test.each(['1.10', '007', 'no', 'true', '0x1f', '1e3', '0o17', '12345678901234567890', '2027-01-01'])(
    'keeps %s as typed wherever text is wanted',
    (word) => {
      const text = `name: ${word}\ncommand: [${word}]\nenv: { A: &w ${word}, B: *w }\nselector: ${word}\nnodes: [${word}]\nports: { ${word}: 80 }`
      expect(read(`%YAML 1.1\n---\n${text}`)).toEqual(read(text))
      expect(read(text)[0]).toMatchObject({
        name: word,
        command: [word],
        env: { A: word, B: word },
        selector: word,
        nodes: [word],
        ports: { [word]: 80 },
      })
      expect(readNode(`labels: { a: ${word} }\ndevices: { gpu: [{ id: ${word} }] }`)).toMatchObject({
        labels: { a: word },
        devices: { gpu: [{ id: word }] },
      })
    },
  )

  test('reads one value as text in one place and as a number in another', () => {
    const [spec] = read(
      `name: a\ncommand: true\nenv: { X: 0x1F, P: &p 080, N: null, H: ~ }\nports: { a: *p }\nhealth: { tcp: true }\nsecrets:\n`,
    )
    expect(spec).toMatchObject({
      command: 'true',
      env: { X: '0x1F', P: '080', N: 'null', H: '~' },
      ports: { a: 80 },
      health: { tcp: true },
      secrets: {},
    })
  })

  test.each([
    [`${web}replcias: 2`, '3:1: replcias is not a known key. Did you mean "replicas"?'],
    ['name: web\ncomand: x', '2:1: comand is not a known key. Did you mean "command"?'],
    [`${web}ports:\n  a: { prot: 80 }`, '4:8: ports.a.prot is not a known key. Did you mean "port"?'],
    [
      `${web}mounts: [{ from: /a, to: /b, read_only: true }]`,
      '3:30: mounts[0].read_only is not a known key. Did you mean "readOnly"?',
    ],
    [`${web}update: { surge: 1 }`, '3:11: update.surge is not a known key. Use parallel, order,'],
    [`${web}kind: Job\nretries: 1`, '3:7: kind must be service, job or system, not "Job". Did you mean job?'],
    [`${web}exclusive: yes`, '3:12: exclusive must be true or false, not "yes". Write true'],
    [
      `${web}resources:\n  board: { selecter: a=b }`,
      '4:12: resources.board.selecter is not a known key. Did you mean "selector"?',
    ],
    [`${web}nodes: n2`, '3:8: nodes must be a list, not "n2". Did you mean [n2]?'],
    [`${web}command: other`, '3:1: the key "command" is repeated. Remove one'],
    [`${web}env:\n\tA: b`, '4:1: a tab cannot indent YAML. Use spaces'],
    [`${web}stopGrace: 30`, '3:12: stopGrace "30" has no unit. Did you mean 30s?'],
    [
      `${web}resources:\n  memory: 300m`,
      '4:11: resources.memory "300m" is less than one byte: "m" means thousandths. Did you mean 300Mi?',
    ],
    [`${web}---\n${web}`, '4:7: an earlier workload is named "web" too'],
    [`${web}selector: !spot`, '3:11: "!spot" is read as a YAML tag. Put a value that starts with "!" in quotes'],
    [
      `${web}kind: job\nschedule: */5 * * * *`,
      '4:15: "*" and "&" start an alias and an anchor. If it is meant as text, put',
    ],
    [`${web}env:\n  A: b\n \tC: d`, '5:1: a tab cannot indent YAML'],
    [`\`\`\`yaml\n${web}---\n${web}\`\`\`\n`, '1:1: this is a Markdown fence'],
    ['// web\n{ "name": "web" }', '1:1: a comment starts with "#"'],
    ['name:\u00a0web\ncommand: serve', '1:1: this line holds a no-break space'],
    [`${web}files: *.js`, '3:8: "*.js" names no anchor above it'],
    [`${web}image: null`, '3:1: image has no value'],
    [`${web}env:\n  COLOR: #fff`, '4:3: env.COLOR has no value'],
    [`${web}env: [A=b]`, '3:1: env must be a mapping of "key: value", not a list'],
    [`${web}env: { __proto__: x }`, '3:8: env.__proto__ cannot be a key'],
    [`${web}__proto__: { polluted: 1 }`, '3:1: __proto__ cannot be a key'],
    [`${web}"\\e[2J\\n": 1`, '3:1: \\u{1b}[2J\\u{a} is not a known key'],
    ['name: web\ncommand: echo a: b', '2:10: a key cannot start here'],
    ['name: web\ncommand: “serve”', '2:10: curly quotes do not quote'],
    ['', '1:1: the file holds no workload'],
    ['# nothing\n---\n[]', '1:1: the file holds no workload'],
    ['apiVersion: apps/v1\nkind: Deployment', '1:1: this is a Kubernetes manifest'],
    ['services:\n  web: { image: x }', '1:1: this is a Compose file'],
    ['labels: { zone: a }', '1:1: this is a node file'],
    [[0x7f, 0x45, 0x4c, 0x46, 2, 1, 0, 0], '1:1: this is a binary file'],
    [Buffer.from(`${web}# é\n`, 'latin1'), '3:3: this is not UTF-8 text'],
  ])('gets one error for %j', (text, start) => {
    expect(errorsOf(text)).toEqual([expect.stringContaining(`w.yaml:${start}`)])
    expect({}.polluted).toBeUndefined()
  })

  test('gets all its errors at once, in order', () => {
    const text = `${web}replcias: 2\nenv:\n\tA: b\nretries: 1\nname: x\n---\nname: [\n---\nname: db\nstopGrace: 5`
    expect(errorsOf(text).map((line) => Number(line.split(':')[1]))).toEqual([3, 5, 6, 7, 10, 11, 12])
  })

  test('gets a bounded list of errors', () => {
    const errors = errorsOf(web + Array.from({ length: 5000 }, (_, index) => `key${index}: 1\n`).join(''))
    expect([errors.length, errors.at(-1)]).toEqual([101, '... and at least 400 more'])
  })

  const laughs = Array.from({ length: 9 }, (_, at) => `k${at + 1}: &k${at + 1} [${`*k${at},`.repeat(9)}]`).join('\n')
  test.each([
    ['larger than 2 MiB', '#'.repeat(3e6)],
    ['does not look like YAML', ']'.repeat(1e6)],
    ['words and signs', '\n'.repeat(1e6)],
    ['nested more than 32 deep', '['.repeat(1e6)],
    ['nested more than 32 deep', '- '.repeat(1e5)],
    ['Does an alias contain itself?', '&a { <<: *a }'],
    ['aliases make the file too large', `k0: &k0 x\n${laughs}`],
    ['aliases make the file too large', `command: [&a ${'x'.repeat(1e6)}${', *a'.repeat(1000)}]`],
  ])('past a limit is refused: %s', (message, text) =>
    expect(errorsOf(text)).toEqual([expect.stringContaining(message)]),
  )
})

describe('a node file', () => {
  const labelRule = 'must be at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end'

  test('has defaults', () => {
    expect(readNode('hooks:\n  beforePlace: { command: a }\n  afterUnload: { command: b }')).toMatchObject({
      user: 'nobody',
      allow: { paths: [] },
      hooks: { beforePlace: { timeout: '60s', onFailure: 'refuse' }, afterUnload: { onFailure: 'warn' } },
    })
  })

  test.each([
    ['', '1:1: the file is empty'],
    ['{}\n---\nuser: a', '3:1: a node file is one document'],
    [web, '1:1: this is a workload'],
    ['retain: { log: 90 }', '1:16: retain.log "90" has no unit. Did you mean 90d?'],
    ['allow:\n  signers:', '2:3: allow.signers has no value'],
    [
      'allow: { runtimes: [proces] }',
      '1:21: allow.runtimes[0] must be process or container, not "proces". Did you mean process?',
    ],
    ['hooks: { beforPlace: {} }', '1:10: hooks.beforPlace is not a known key. Did you mean "beforePlace"?'],
    [
      'hooks: { afterUnload: { command: a, onFailure: refuse } }',
      '1:48: hooks.afterUnload.onFailure must be warn or halt',
    ],
    ['labels: { zone: "a\u200b" }', `1:17: labels.zone ${labelRule}. It holds the invisible U+200B`],
    ['labels: { zone: "a " }', `1:17: labels.zone ${labelRule}. It holds a space`],
    ['labels: { zone: ａ }', `1:17: labels.zone ${labelRule}. It holds "ａ" (U+FF41)`],
    ['labels: { os: plan9 }', '1:1: labels cannot have "name", "os" or "arch"'],
    ['user:', '1:1: user has no value. Give it text, or remove it'],
    ['devices: { cpu: [] }', '1:12: devices.cpu is not a valid key: it is not a device'],
    ['devices: { gpu: [{ id: 0 }, { id: "0" }] }', '1:12: devices.gpu lists one id twice'],
  ])('gets one error for %j', (text, start) => {
    expect(errorsOf(text, readNode)).toEqual([expect.stringContaining(`n.yaml:${start}`)])
  })
})

describe.each([
  ['workload-file.md', read, specShape],
  ['node-file.md', readNode, nodeFileSchema],
])('%s', (name, reader, schema) => {
  const page = readFileSync(new URL(`../../docs/${name}`, import.meta.url), 'utf8')
  const examples = [...page.matchAll(/```yaml\n(.*?)```/gs)].map(([, text]) => text)

  test('has a row for every field, and examples that are valid', () => {
    expect(Object.keys(schema.shape).filter((key) => !page.includes(`\n| \`${key}`))).toEqual([])
    expect(new Set(examples.map((text) => errorsOf(text, reader)))).toEqual(new Set([undefined]))
  })

  test('has an example that, however it is damaged, is read or gets errors with positions', () => {
    const sign = fc.constantFrom(
      ...'[]{}:,-?#|>"\'\t\n !%\\\u001b\u202e',
      '',
      '&a ',
      '*a ',
      '<<: ',
      '\n---\n',
      ': ',
      '!!set ',
      '1',
      'null',
    )
    const edits = fc.array(fc.tuple(fc.nat(examples[0].length), fc.nat(8), sign), { minLength: 1, maxLength: 4 })
    fc.assert(
      fc.property(edits, (list) => {
        const text = list.reduce((old, [at, cut, put]) => old.slice(0, at) + put + old.slice(at + cut), examples[0])
        for (const line of errorsOf(text, reader) ?? []) {
          expect(line).toMatch(/^[wn]\.yaml:\d+:\d+: \S/)
          expect(line).not.toMatch(unfit)
        }
      }),
      { ...seeded, numRuns: 1000 },
    )
  })
})
