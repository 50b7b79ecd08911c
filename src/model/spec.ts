import { isIP } from 'node:net'
import * as z from 'zod'
import { nearest } from '../util/nearest.ts'
import { quote } from '../util/text.ts'
import { containerShape } from './container-spec.ts'
import * as field from './fields.ts'
import { publicName } from './ingress.ts'
import { defaultGoneAfter, limits } from './limits.ts'
import { checkTimezone, parseSchedule } from './schedule.ts'
import { updateSchema } from './update-spec.ts'

const portNumber = z.number().int().min(1).max(65_535)
function isRange(text: string): boolean {
  const [, first = 0, last = 0] = (/^([1-9]\d*)-([1-9]\d*)$/.exec(text) ?? []).map(Number)
  return first < last && last <= 65_535
}

function rangeProblem({ input }: { input: unknown }): string {
  const text = String(input)
  if (nearest(text, ['auto'])) return `must be auto or a number, not ${quote(text)}. Did you mean auto?`
  const hint = text.includes(':') ? '. For two ports, write a mapping: { port: 8080, to: 80 }' : ''
  return `must be auto, a number or a rising range such as 8000-8010${hint}`
}

const portRange = z
  .string()
  .refine(isRange, { error: rangeProblem })
  .meta({ examples: ['8000-8010'] })
const hostPort = z.union([z.literal('auto'), portNumber, portRange])

const port = z.union([
  hostPort,
  z.strictObject({
    port: hostPort.default('auto'),
    to: z.union([portNumber, portRange]).optional(),
    protocol: z.enum(['tcp', 'udp']).optional(),
    bind: z
      .string()
      .refine((address) => isIP(address) !== 0, 'must be an IP address, such as 0.0.0.0')
      .optional(),
    /** The names under which ingress nodes serve it with HTTPS. */
    hosts: z.array(publicName).min(1).max(64).optional(),
  }),
])

const target = z.string().regex(/^[\w.-]+:[\w.-]+$/, 'must be WORKLOAD:PORTNAME')

const volumeMount = z.strictObject({
  to: field.absolutePath,
  readOnly: z.boolean().optional(),
  /** A plain file of the volume, to mount in place of the whole. It cannot be a folder. */
  path: field.relativePath.optional(),
  /** What a volume that does not exist yet starts with: a folder in a workload file; `sha256:HEX` once it is packed. */
  seed: field.text.min(1).optional(),
})

const secretFile = z.strictObject({
  secret: field.name,
  /** Its path in a container. */
  to: field.absolutePath.optional(),
  uid: field.count.max(2 ** 31 - 1).optional(),
  gid: field.count.max(2 ** 31 - 1).optional(),
  mode: field.mode.optional(),
})

const health = z.strictObject({
  http: z
    .string()
    .regex(/^\/[!-~]*$/, 'must be a path that starts with "/"')
    .optional(),
  /** `true` with `port`, or the port's name. */
  tcp: z.union([z.literal(true), field.name]).optional(),
  command: field.command.optional(),
  port: field.name.optional(),
  every: field.duration('100ms').default('5s'),
  // A default for either would change every template's hash.
  restartAfter: field.duration('1s').optional(),
  startWithin: field.duration('1s').optional(),
  timeout: field.duration('100ms').optional(),
  failures: z.number().int().min(1).max(1000).optional(),
})

/** Any other key is a kind of device, so a typo of `cpu` or `memory` would wait for a device that no node has. */
function resourceProblem(kind: string): string | undefined {
  if (kind === 'cpu' || kind === 'memory' || kind === '__proto__') return undefined
  if (/^(cpus?|cores?)$/i.test(kind)) return 'is not a resource. Did you mean "cpu"?'
  if (/^(mem|ram)$/i.test(kind) || nearest(kind, ['memory'])) return 'is not a resource. Did you mean "memory"?'
  if (kind === 'limits' || kind === 'requests')
    return 'is not a resource. Put cpu and memory directly under "resources"'
  return field.namePattern.test(kind) && kind !== 'constructor'
    ? undefined
    : 'is not cpu, memory or a kind of device such as gpu'
}

const deviceCount = field.count.max(limits.devicesPerKind)

const resources = z
  .object({ cpu: field.cpu.optional(), memory: field.memory.optional() })
  .catchall(
    z.union([deviceCount, z.strictObject({ count: deviceCount.default(1), selector: field.selector.optional() })]),
  )
  .superRefine(
    (value, context) => {
      for (const kind of Object.keys(value)) {
        const message = resourceProblem(kind)
        if (message) context.addIssue({ code: 'custom', path: [kind], message, params: { inKey: true } })
      }
    },
    { when: ({ value }) => typeof value === 'object' && value !== null && !Array.isArray(value) },
  )

/** A value is the text that was written, so 3.10 is not 3.1. JSON has only the number, which is taken as it prints. */
const matrixValue = z.preprocess(
  (value: string | number | boolean) =>
    typeof value === 'number' || typeof value === 'boolean' ? String(value) : value,
  field.text,
)

const matrix = z.record(
  z.string().regex(/^[A-Za-z_]\w*$/, 'must be letters, digits and "_", and not start with a digit'),
  z.array(matrixValue).min(1).max(limits.replicas),
)

export const specShape = z.strictObject({
  name: field.name,
  kind: z.enum(['service', 'job', 'system']).default('service'),
  app: field.name.optional(),
  replicas: field.count.max(limits.replicas).optional(),
  matrix: matrix.optional(),
  parallel: z.number().int().min(1).max(limits.replicas).optional(),
  maxFailures: field.count.max(limits.replicas).optional(),
  command: field.command.optional(),
  /** A folder in a workload file; `sha256:HEX` once it is packed. */
  files: field.text.min(1).optional(),
  image: z
    .string()
    .regex(/^[A-Za-z0-9][\w.:/@-]{0,511}$/, 'must be an image reference, such as docker.io/library/nginx:1.27')
    .optional(),
  env: z.record(field.variable, field.text).optional(),
  secrets: z.record(field.variable, field.name).optional(),
  secretFiles: field.mapping(field.name, z.union([field.name, secretFile]), 256, 'files').optional(),
  ports: field.mapping(field.name, port, limits.ports, 'ports').optional(),
  connect: z.record(field.name, z.union([target, z.array(target).min(1).max(64)])).optional(),
  volumes: z
    .record(field.name, z.union([field.absolutePath, volumeMount, z.array(volumeMount).min(1).max(64)]))
    .optional(),
  mounts: z
    .array(z.strictObject({ from: field.absolutePath, to: field.absolutePath, readOnly: z.boolean().default(false) }))
    .optional(),
  ...containerShape,
  resources: resources.optional(),
  exclusive: z.boolean().optional(),
  selector: field.selector.optional(),
  nodes: z.array(z.string().max(128)).min(1).max(1000).optional(),
  prefer: field.selector.optional(),
  spread: z
    .union([
      field.labelKey,
      z.strictObject({ by: field.labelKey, max: z.number().int().min(1).max(limits.replicas).optional() }),
    ])
    .optional(),
  health: health.optional(),
  after: z.array(field.name).min(1).max(256).optional(),
  update: updateSchema.prefault({}),
  stopGrace: field.duration().default('10s'),
  onLost: z.enum(['wait', 'replace', 'fence']).default('wait'),
  lostAfter: field.duration('1s').default('10s'),
  /** It starts once its author's command is attached, and is cancelled when that has been gone for `goneAfter`. */
  attached: z
    .strictObject({
      goneAfter: field.duration('2s').default(defaultGoneAfter),
      stdin: z.boolean().optional(),
      terminal: z.boolean().optional(),
    })
    .optional(),
  timeout: field.duration('1ms').optional(),
  retries: field.count.max(1000).optional(),
  rerun: z.literal('on-change').optional(),
  keepFor: field.duration('30s', 'd').optional(),
  priority: z.number().int().min(-1_000_000).max(1_000_000).optional(),
  schedule: z
    .string()
    .max(256)
    .superRefine(field.readableBy((expression) => parseSchedule(expression, 'UTC')))
    .optional(),
  timezone: z.string().max(64).superRefine(field.readableBy(checkTimezone)).optional(),
  overlap: z.enum(['skip', 'allow']).optional(),
  catchUp: field.duration().optional(),
})

/** A workload as its author wrote it, with defaults filled in. It reads back as itself. */
export type Spec = z.infer<typeof specShape>
export type SpecInput = z.input<typeof specShape>
