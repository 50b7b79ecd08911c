// biome-ignore-all lint/suspicious/noTemplateCurlyInString: these are Compose's variables
import { describe, expect, test } from 'vitest'
import { onOneHost } from '../../src/compose/convert.ts'
import { qualifiedImage } from '../../src/compose/names.ts'
import { yamlOf } from '../../src/compose/output.ts'
import { readWorkloads } from '../../src/model/document/read.ts'
import type { Spec } from '../../src/model/spec.ts'
import { diffFields } from '../../src/model/spec-diff.ts'
import { converted, convertedFromDisk, refusedProjects, type Setting, sharedProjects } from './support.ts'

const web = (keys: string, rest = '', setting?: Setting) =>
  converted(
    `services:\n  web:\n    image: nginx\n    ${keys.replaceAll('\n', '\n    ')}\n${keys.includes('restart') ? '' : '    restart: always\n'}${rest}`,
    setting,
  )

test.each([
  ['nginx', 'docker.io/library/nginx'],
  ['nginx:1.27', 'docker.io/library/nginx:1.27'],
  ['grafana/loki', 'docker.io/grafana/loki'],
  ['ghcr.io/a/b', 'ghcr.io/a/b'],
  ['localhost/a', 'localhost/a'],
  ['registry:5000/a', 'registry:5000/a'],
])('the image %s is %s', (image, qualified) => {
  expect(qualifiedImage(image)).toBe(qualified)
})

test.each<[string, object]>([
  ['command: run "a b" \'$$c\'', { args: ['run', 'a b', '$c'] }],
  ['entrypoint: /init -v\ncommand: [a]', { command: ['/init', '-v'], args: ['a'] }],
  ['entrypoint: []\ncommand: [a]', { command: ['a'] }],
  ['command: []', { args: [] }],
  ['ports: ["8080:80"]', { ports: { 'tcp-80': { port: 8080, to: 80, bind: '0.0.0.0' } } }],
  ['ports: [80]', { ports: { 'tcp-80': { port: 'auto', to: 80, bind: '0.0.0.0' } } }],
  ['ports: ["[::1]:53:53/udp"]', { ports: { 'udp-53': { port: 53, to: 53, protocol: 'udp', bind: '::1' } } }],
  ['ports: ["81-82:91-92"]', { ports: { 'tcp-91-92': { port: '81-82', to: '91-92' } } }],
  ['ports: ["1:80", "2:80"]', { ports: { 'tcp-80': { port: 1 }, 'tcp-80.2': { port: 2 } } }],
  [
    'user: 1000:1000\nworking_dir: /a\ninit: true\nread_only: yes',
    { user: '1000:1000', workdir: '/a', init: true, readOnly: true },
  ],
  [
    'cap_add: [cap_net_admin]\nsecurity_opt: [seccomp:unconfined]',
    { capAdd: ['NET_ADMIN'], securityOpts: ['seccomp=unconfined'] },
  ],
  ['shm_size: 1gb\nmem_limit: 512m\ncpus: "0.5"', { shmSize: '1Gi', resources: { cpu: 0.5, memory: '512Mi' } }],
  [
    'deploy: { replicas: 2, resources: { limits: { memory: 1.5G } } }',
    { replicas: 2, nodes: ['n1'], resources: { memory: '1536Mi' } },
  ],
  ['ulimits: { nproc: 9, nofile: { soft: 1, hard: 2 } }', { ulimits: { nproc: 9, nofile: { soft: 1, hard: 2 } } }],
  ['extra_hosts: ["a:host-gateway", "b=[::1]"]', { extraHosts: { a: 'host-gateway', b: '::1' } }],
  ['stop_signal: quit\nstop_grace_period: 1m30s', { stopSignal: 'SIGQUIT', stopGrace: '90s' }],
  ['tmpfs: /run:size=64m,mode=1777', { tmpfs: [{ to: '/run', size: '64Mi', mode: '1777' }] }],
  ['devices: ["/dev/a:/dev/b:rwm"]', { devices: [{ from: '/dev/a', to: '/dev/b' }] }],
  ['platform: linux/x86_64', { selector: 'arch=amd64' }],
  ['network_mode: host', { network: 'host' }],
  ['healthcheck: { test: [CMD-SHELL, a, b] }', { health: { command: ['/bin/sh', '-c', 'a', 'b'] } }],
  ['pull_policy: never', { push: true }],
  ['build: .', { image: 'docker.io/library/nginx', push: true }],
  [
    'healthcheck: { test: curl x, interval: 2s, retries: 4, start_period: 1m }',
    { health: { command: 'curl x', every: '2s', timeout: '30s', failures: 4, startWithin: '70s' } },
  ],
  ['volumes: ["/etc/ssl:/ssl:ro"]', { mounts: [{ from: '/etc/ssl', to: '/ssl', readOnly: true }] }],
  ['volumes: ["./conf/a.conf:/a.conf:ro"]', { files: '.', fileMounts: { '/a.conf': 'conf/a.conf' } }],
  ['volumes: ["./data/:/data/"]', { volumes: { 'shop_bind.data': { to: '/data', seed: './data' } } }],
  ['volumes: [/cache]', { volumes: { 'shop_web_anon.cache': '/cache' } }],
  [
    'ports: ["80:80"]\nx-berth: { ports: { tcp-80: { hosts: [a.example] } } }',
    { ports: { 'tcp-80': { port: 80, hosts: ['a.example'] } } },
  ],
  [
    'expose: [80]\nx-berth: { ports: { tcp-80: { hosts: [a.example] } } }',
    { ports: { 'tcp-80': { port: 'auto', to: 80 } } },
  ],
  [
    'x-berth: { update: { rollback: false, parallel: 2 }, env: { A: true } }',
    { update: { rollback: false, parallel: 2 }, env: { A: 'true' } },
  ],
])('%j is honoured', (keys, fields) => {
  const { specs, warnings } = web(keys)
  expect(specs.web).toMatchObject(fields)
  expect(warnings).toEqual([])
})

test.each([
  ['logging: { driver: json-file }', /logging is ignored/],
  ['restart: on-failure', /restart is ignored/],
  ['restart: "no"', /makes it a job/],
  ['command: a && b', /ends at its "&"/],
  ['container_name: w', /name on the network only/],
  ['healthcheck: { interval: 1s }', /it has no "test"/],
  ['healthcheck: { disable: true }', /does not turn off a check that the image has/],
  ['volumes: ["~/a:/a"]', /mounts \/home\/ann\/a of the host/],
])('%j gets a warning with its line', (keys, message) => {
  expect(web(keys).warnings).toEqual([
    expect.stringMatching(new RegExp(`^compose.yaml:4:\\d+: services.web.*${message.source}`)),
  ])
})

test.each([
  ['pid: host', /pid is not supported/],
  ['network_mode: service:db', /network_mode is not supported/],
  ['healthcheck: { tset: x }', /tset is not a known key. Did you mean "test"/],
  ['deploy: { resources: { limits: { disk: 1 } } }', /limits.disk is not a known key/],
  ['volumes: [{ type: bind, source: ./a, target: /a, readonly: true }]', /readonly is not a known key/],
  ['volumes: ["../a:/a"]', /--allow-outside/],
  ['volumes: ["data:/a"]', /not under the top-level "volumes"/],
  ['volumes: ["${NONE:-}:/a"]', /Is a variable not set/],
  ['volumes: ./a:/a', /must be a list/],
  ['ports: ["80:http"]', /each port a number/],
  ['ports: ["70000:80"]', /at most 65535/],
  ['ports: ["80:80"]\nscale: 2', /shares port 80 with its other replicas/],
  ['mem_limit: lots', /must be a size/],
  ['depends_on: [web]', /makes a circle/],
  ['depends_on: [db]', /"db", which is no service/],
  ['environment: { BERTH_X: 1 }', /Berth sets/],
  ['environment: { A: [1] }', /must be text/],
  ['x-berth: { replcas: 2 }', /Did you mean "replicas"/],
  ['x-berth: { files: /etc }', /cannot be set/],
  ['volumes: [/a]\nx-berth: { replicas: 2 }', /stays on one machine/],
])('%j is refused with its line', (keys, message) => {
  expect(() => web(keys)).toThrow(new RegExp(`^compose.yaml:4:\\d+: services.web.*${message.source}`))
})

test('a project past its limits is refused', () => {
  const many = (count: number, line: (at: number) => string) =>
    Array.from({ length: count }, (_, at) => line(at)).join('\n')
  expect(() =>
    web(
      '',
      many(256, (at) => `  s${at}: { image: a }`),
    ),
  ).toThrow('at most 256 services')
  expect(() => web(`volumes:\n${many(513, (at) => `  - ./${at}:/${at}`)}`)).toThrow('at most 512 bind mounts')
})

test('a service that may be meant to run once gets a warning', () => {
  expect(converted('services: { seed: { image: a } }').warnings).toEqual([expect.stringContaining('To run it once')])
})

test('a service that another waits for to end is a job that runs once for each change', () => {
  const waits = 'depends_on: { migrate: { condition: service_completed_successfully }, db: {} }'
  const { specs } = web(waits, '  migrate: { image: m, restart: "on-failure:3" }\n  db: { image: d }')
  expect(specs.web?.after).toEqual(['shop-migrate', 'shop-db'])
  expect(specs.migrate).toMatchObject({ kind: 'job', rerun: 'on-change', retries: 3 })
  expect(specs.db?.kind).toBe('service')
})

test('names work over the mesh only between services that may be on different hosts', () => {
  const rest = '  db: { image: d, expose: [5432, 9187], container_name: pg }\n  proxy: { image: p, ports: ["80:80"] }'
  const { specs } = web('expose: [3000]\nx-berth: { replicas: 2 }', rest)
  const db = ['shop-db:tcp-5432', 'shop-db:tcp-9187']
  expect(specs.web?.connect).toEqual({ db, pg: db, proxy: 'shop-proxy:tcp-80' })
  expect(specs.proxy?.connect).toEqual({ web: 'shop-web:tcp-3000' })
  expect(specs.db?.ports).toEqual({ 'tcp-5432': { port: 'auto', to: 5432 }, 'tcp-9187': { port: 'auto', to: 9187 } })
  expect([specs.web?.nodes, specs.db?.nodes]).toEqual([undefined, ['n1']])
  expect(web('expose: [3000]', rest).specs.db).not.toHaveProperty('ports')
})

test('external networks and volumes keep their names, and others get that of the project', () => {
  const rest = 'networks: { edge: { external: true } }\nvolumes: { a: , b: { external: true }, c: { name: mine } }'
  const { specs } = web('networks: [edge, default]\nvolumes: ["a:/a", "b:/b", "c:/c:ro"]', rest)
  expect(specs.web).toMatchObject({
    networks: ['edge'],
    volumes: { shop_a: '/a', b: '/b', mine: { to: '/c', readOnly: true } },
  })
})

describe('bind mounts', () => {
  const other = (mount: string) => `  other: { image: o, restart: always, volumes: ["${mount}"] }`
  const after = (specs: Record<string, Spec>) => ({ placement: { ...onOneHost('n1'), specs: Object.values(specs) } })
  const code = { to: '/code', seed: '.' }

  test('a read-only one of a source that another service writes to is its volume', () => {
    const { specs } = web('volumes: ["./data:/data"]', other('./data:/static:ro'))
    expect(specs.other?.volumes).toEqual({ 'shop_bind.data': { to: '/static', readOnly: true, seed: './data' } })
  })

  test('a read-only one inside a writable one is still sent', () => {
    const { specs, warnings } = web('volumes: [".:/code"]', other('./nginx.conf:/n:ro'))
    expect(specs.other?.fileMounts).toEqual({ '/n': 'nginx.conf' })
    expect(warnings).toEqual([expect.stringContaining('does not show what containers write to .')])
  })

  test('a writable one inside another shows the same data in both, and stays when its service goes', () => {
    const { specs } = web('volumes: [".:/code"]', other('./pg:/pg'))
    expect(specs.web?.volumes).toEqual({ shop_bind: code, 'shop_bind.pg': { to: '/code/pg', seed: './pg' } })
    expect(specs.other?.volumes).toEqual({ 'shop_bind.pg': { to: '/pg', seed: './pg' } })
    expect(web('volumes: [".:/code"]', '', after(specs)).specs.web).toEqual(specs.web)
    expect(web('volumes: [".:/code", /code/pg]', other('./pg:/pg')).specs.web?.volumes).not.toHaveProperty([
      'shop_bind.pg',
    ])
  })

  test('one that is added later hides nothing that was written to the outer one', () => {
    const { specs, warnings } = web('volumes: [".:/code"]', other('./pg:/pg'), after(web('volumes: [".:/code"]').specs))
    expect(specs.web?.volumes).toEqual({ shop_bind: code })
    expect(warnings).toEqual([expect.stringContaining('keeps the pg that its volume has')])
  })

  test('different paths never share a volume', () => {
    const paths = [
      './a/b',
      './a-b',
      './a.b',
      './A/b',
      './a b',
      '../a/b',
      `./${'x'.repeat(70)}1`,
      `./${'x'.repeat(70)}2`,
    ]
    const { specs } = web(`volumes: ${JSON.stringify(paths.map((path, at) => `${path}:/${at}`))}`, '', {
      allowOutside: true,
    })
    expect(Object.keys(specs.web?.volumes ?? {})).toHaveLength(paths.length)
  })
})

test('it reads no secret, mount or build folder, and shows no value of a secret', () => {
  const keys =
    'build: ./app\nvolumes: ["./a:/a", "./b:/b:ro"]\nconfigs: [c]\nsecrets: [one, { source: two, target: key, uid: "7", mode: 0400 }]'
  const rest = 'secrets: { one: { file: ./one.txt }, two: { environment: TWO } }\nconfigs: { c: { file: ./c.conf } }'
  const { specs, reads, warnings } = web(keys, rest, { files: { 'one.txt': 'hunter1' }, variables: { TWO: 'hunter2' } })
  expect(specs.web?.secretFiles).toEqual({
    one: { secret: 'shop-one', to: '/run/secrets/one', mode: '0444' },
    two: { secret: 'shop-two', to: '/run/secrets/key', uid: 7, mode: '0400' },
  })
  expect(specs.web?.fileMounts).toEqual({ '/c': 'c.conf', '/b': 'b' })
  expect(reads).toEqual(['/srv/shop/.env'])
  expect(JSON.stringify([specs, warnings])).not.toContain('hunter')
})

test('the printed file reads back as the same workloads, and holds no control character', () => {
  const { workloads } = web(
    'environment: { A: "\\e[2J\\u202e\\t", B: "two\\nlines\\n", C: "007", D: "null", E: é }\nworking_dir: "/a\\n\\n"',
  )
  const text = yamlOf(workloads)
  expect(text).toMatch(/^[\n -~é]*$/)
  expect(readWorkloads(Buffer.from(`${text}\n`), 'out')).toEqual(workloads.map(({ spec }) => spec))
})

test('a diff names each field that differs', () => {
  const from = { image: 'a', env: { A: '1', B: '2' }, args: ['x'], ports: { p: 80 }, init: true }
  const to = { image: 'b', env: { A: '1', C: '3' }, args: ['x'], ports: { p: { port: 80 } }, labels: { l: '' } }
  expect(diffFields(from, to)).toEqual([
    { field: 'image', from: 'a', to: 'b' },
    { field: 'env.C', to: '3' },
    { field: 'env.B', from: '2' },
    { field: 'ports.p', from: 80, to: { port: 80 } },
    { field: 'labels.l', to: '' },
    { field: 'init', from: true },
  ])
})

test.skipIf(sharedProjects.length === 0)('36 of the 39 files convert (needs ../shared/compose)', () => {
  expect(sharedProjects).toHaveLength(39)
  for (const [name, path] of sharedProjects) {
    const convert = () => convertedFromDisk([path], { HOME: '/home/ann' }).workloads
    if (refusedProjects[name]) expect(convert).toThrow(refusedProjects[name])
    else expect(readWorkloads(Buffer.from(yamlOf(convert())), name)).toEqual(convert().map(({ spec }) => spec))
  }
})
