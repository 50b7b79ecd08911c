// Writes the JSON Schemas in schema/ from the reader's own. Run it as: npm run schema
import { mkdirSync, writeFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'
import { z } from 'zod'
import { numberPattern } from '#dist/model/document/numbers'
import { nodeFileSchema } from '#dist/model/node-file'
import { specShape } from '#dist/model/spec'

/** @type {Record<keyof typeof specShape.shape, string>} */
const workloadHints = {
  name: 'Unique in the mesh.',
  kind: 'A service is restarted when it exits, a job runs to its end, and system runs on every matching node.',
  app: 'The application that it is part of. Its containers on one host share a network.',
  replicas: 'The number of slots; 1 unless given.',
  matrix: 'Jobs: VARIABLE: a list of values. There is one slot for each combination.',
  parallel: 'Jobs: the most slots that run at once.',
  maxFailures: 'Jobs: how many slots may fail. With one more, the rest are cancelled.',
  command: 'A list is run as it is. A string goes to /bin/sh -c.',
  files: 'A folder, relative to this file, that becomes the working folder.',
  image: 'Run in a container of this image.',
  env: 'VARIABLE: text. A name is any printable text without = or *.',
  secrets: 'VARIABLE: the name of a stored secret',
  secretFiles: 'NAME: a stored secret, given as a file in memory. BERTH_SECRET_NAME is its path.',
  ports: 'NAME: a number, a range or auto. The instance gets it as BERTH_PORT_NAME.',
  connect: 'NAME: WORKLOAD:PORTNAME. BERTH_ADDR_NAME leads to a healthy instance of it.',
  volumes: 'NAME: its path in a container. A volume stays on its host.',
  mounts: "Paths of the host, within the node's allow.paths.",
  args: "They replace the image's Cmd, and keep its entrypoint.",
  user: 'USER or USER:GROUP in the container.',
  groups: 'Further groups in the container.',
  workdir: 'Where the container starts.',
  hostname: "The container's host name.",
  init: 'Run a small first process that passes signals on.',
  tty: 'Give the container a terminal.',
  readOnly: "Make the image's files read-only.",
  stopSignal: 'Sent to the container in place of SIGTERM.',
  tmpfs: 'Paths in the container that are kept in memory.',
  shmSize: 'The size of /dev/shm.',
  pidsLimit: 'The most processes and threads in the container, or -1.',
  ulimits: "NAME: a limit, or soft and hard. A raised one needs the node's allow.ulimits.",
  sysctls: "NAME: value. It needs the node's allow.sysctls.",
  extraHosts: 'NAME: an address, for /etc/hosts.',
  dns: "The container's name servers.",
  dnsSearch: "The container's search domains.",
  labels: "The container's labels. Selectors do not see them.",
  fileMounts: 'PATH: a file or folder of files, mounted there read-only.',
  aliases: 'Further names on the network of its app.',
  network: "In place of a network of its own. host needs the node's allow.hostNetwork.",
  networks: "The engine's networks to join, within the node's allow.networks.",
  capAdd: "Capabilities, within the node's allow.capabilities.",
  capDrop: 'Capabilities to take away.',
  privileged: "It needs the node's allow.privileged.",
  devices: "Devices of the host, within the node's allow.devices.",
  securityOpts: "The engine's --security-opt, within the node's allow.securityOpts.",
  push: 'With true, apply sends the image from this machine, with no registry.',
  pullSecret: "The secret that holds the registry's login.",
  resources: 'What each instance reserves: cpu, memory, and for any kind of device a count, or { count, selector }.',
  exclusive: 'Run alone on its node.',
  selector: 'Only nodes whose labels match, as in "zone in (a, b), !spot".',
  nodes: 'Only ever these nodes.',
  prefer: 'A selector. Nodes that match it are chosen first.',
  spread: 'A label over whose values the slots are spread.',
  health: 'One of http, tcp and command. It gates roll-outs.',
  after: 'The services that must be ready, and jobs complete, before it first starts or is updated.',
  update: 'How a change is rolled out.',
  stopGrace: 'The time between SIGTERM and SIGKILL.',
  onLost: 'When a host goes silent: wait for it, replace its copy at the risk of two, or fence it and then move.',
  lostAfter: 'How long a host is silent before onLost applies.',
  timeout: 'Jobs: the longest that a try may run.',
  retries: 'Jobs: further tries after a failure.',
  keepFor: 'Jobs: how long output and the working folder are kept.',
  rerun: 'Jobs: with on-change, it runs once for each new template.',
  priority: 'Jobs: of those that wait, the higher goes first.',
  schedule: 'Jobs: a cron expression, as in "0 3 * * *".',
  timezone: "The schedule's zone; UTC unless given.",
  overlap: 'Whether a due time runs while an earlier run is going.',
  catchUp: 'How late a missed due time may still run.',
  attached: 'A job that starts when berth run is attached, and is cancelled when that has been gone for goneAfter.',
}

/** @type {Record<keyof z.input<typeof nodeFileSchema>, string>} */
const nodeHints = {
  labels: 'key: value, for selectors.',
  capacity: 'What workloads may reserve. It is detected unless given.',
  devices: 'KIND: a list of { id, paths, labels }, the devices that workloads may be granted.',
  user: 'Who runs workloads when the daemon is root.',
  scopeUsers: 'SCOPE: the user that runs its processes, in place of one that Berth makes.',
  allow: 'What this node agrees to run, and for whom.',
  share: 'Lets the members of a Unix group use this daemon, each within a scope.',
  retain: 'How long this node keeps log entries (log) and finished jobs (jobs). Without it, for ever.',
  ingress: 'Serve the host names of workloads with HTTPS, through Caddy.',
  hooks:
    'Commands that run before an instance starts and after it ends. Those under devices.KIND run for each device of it.',
  containers: 'The container engine, and flags for it.',
}

/**
 * The reader goes by the schema where an editor's YAML parser guesses: `PORT: 80` is text, `replicas: "3"` is a
 * number, and `env:` is empty.
 * @param {{ jsonSchema: import('zod/v4/core').JSONSchema.BaseSchema }} context
 */
function widen({ jsonSchema }) {
  const { type, examples, enum: choices, const: only } = jsonSchema
  if (type === 'object') Object.assign(jsonSchema, { type: ['object', 'null'] })
  if (type === 'number' || type === 'integer')
    Object.assign(jsonSchema, { type: [type, 'string'], pattern: numberPattern.source })
  // Only a duration and a range have examples. Neither is ever a number.
  if (type === 'string' && !examples && !choices && !only)
    Object.assign(jsonSchema, { type: ['string', 'number', 'boolean'] })
}

/**
 * @param {z.ZodType} schema
 * @param {Record<string, string>} hints
 */
function convert(schema, hints) {
  const { $schema: _, ...json } = z.toJSONSchema(schema, { target: 'draft-7', io: 'input', override: widen })
  for (const [name, field] of Object.entries(json.properties ?? {})) Object.assign(field, { description: hints[name] })
  return { ...json, type: 'object' }
}

// Draft 7 is the newest that every editor reads in full.
const $schema = 'http://json-schema.org/draft-07/schema#'
const workload = { $ref: '#/definitions/workload' }

export const schemas = {
  'workload.json': {
    $schema,
    title: 'Berth workload file',
    anyOf: [workload, { type: 'array', items: workload }],
    definitions: {
      workload: { ...convert(specShape, workloadHints), anyOf: [{ required: ['command'] }, { required: ['image'] }] },
    },
  },
  'node.json': { $schema, title: 'Berth node file', ...convert(nodeFileSchema, nodeHints) },
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const folder = new URL('../schema/', import.meta.url)
  mkdirSync(folder, { recursive: true })
  for (const [name, schema] of Object.entries(schemas)) {
    writeFileSync(new URL(name, folder), `${JSON.stringify(schema, null, 2)}\n`)
  }
}
