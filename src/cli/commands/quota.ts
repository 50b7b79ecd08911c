import { parsePortRanges } from '../../model/port-ranges.ts'
import type { QuotaView } from '../../model/quota.ts'
import type { QuotaPatch } from '../../model/quota-patch.ts'
import { type QuotaRow, quotaRows } from '../../model/quota-text.ts'
import { BerthError } from '../../util/errors.ts'
import { listSome } from '../../util/list-some.ts'
import { quote } from '../../util/text.ts'
import type { Command, Group } from '../command.ts'
import { parsePair, parseSigned, parseWhole } from '../input.ts'
import { describeStorage } from '../rollout.ts'
import { type Columns, printTable } from '../table.ts'
import { note, print, printJson, warn } from '../terminal.ts'

interface SetOptions extends Omit<QuotaPatch, 'devices'> {
  device?: [kind: string, most: number][]
  unset?: string[]
}

const plainLimits = ['cpu', 'memory', 'instances', 'storage', 'priority', 'ports', 'exclusive', 'selector', 'nodes']

function parseDevice(text: string): [string, number] {
  const [kind, most] = parsePair(text)
  return [kind, parseWhole(most)]
}

function parseUnset(text: string): string {
  if (plainLimits.includes(text) || /^device\../.test(text)) return text
  throw new BerthError('invalid', `${quote(text)} is not a limit. Name one of ${plainLimits.join(', ')} or device.KIND`)
}

function patchOf({ device = [], unset = [], ...given }: SetOptions): QuotaPatch {
  const set: [string, unknown][] = [
    ...Object.entries(given),
    ...device.map(([kind, most]): [string, number] => [`device.${kind}`, most]),
  ]
  const twice = unset.find((name) => set.some(([other]) => other === name))
  if (twice) throw new BerthError('invalid', `${twice} is both set and unset. Leave one out`)
  const all = [...set, ...unset.map((name): [string, null] => [name, null])]
  if (all.length === 0) throw new BerthError('invalid', 'give a limit, such as --cpu 4. See: berth quota set --help')
  const devices = all.flatMap(([name, most]) =>
    name.startsWith('device.') ? [[name.slice('device.'.length), most]] : [],
  )
  const plain = all.filter(([name]) => plainLimits.includes(name))
  return { ...Object.fromEntries(plain), ...(devices.length > 0 && { devices: Object.fromEntries(devices) }) }
}

const set: Command<SetOptions, [prefix: string]> = {
  usage: 'set <prefix>',
  summary: 'Limit the workloads and secrets whose names start with a prefix',
  details:
    'A limit that is not named stays as it is. Work past the limits of CPU, memory, devices or instances waits, ' +
    'and what breaks any other is refused. Nothing that runs is stopped.',
  options: [
    { flags: '--cpu <cores>', description: 'reserved by all instances, each of which must then reserve some' },
    { flags: '--memory <size>', description: 'the same for memory' },
    {
      flags: '--device <kind=count>',
      description: 'the same for a kind of device; may be repeated',
      repeats: true,
      parse: parseDevice,
    },
    { flags: '--instances <count>', description: 'that run at once', parse: parseWhole },
    { flags: '--storage <size>', description: 'of specs, secrets, files and pushed images; not of volumes or output' },
    { flags: '--priority <number>', description: 'the highest that a job may have', parse: parseSigned },
    {
      flags: '--ports <ranges>',
      description: 'the fixed ports that may be taken, as in 8000-8099,9000, or none',
      parse: parsePortRanges,
    },
    { flags: '--exclusive', description: 'allow "exclusive" again' },
    { flags: '--no-exclusive', description: 'refuse "exclusive"' },
    { flags: '--selector <selector>', description: 'use only nodes whose labels match' },
    {
      flags: '--nodes <names>',
      description: 'use only these nodes, as in n1,n2',
      parse: (text) => text.split(',').map((name) => name.trim()),
    },
    {
      flags: '--unset <limit>',
      description: 'lift a limit, such as cpu or device.gpu; may be repeated',
      repeats: true,
      parse: parseUnset,
    },
  ],
  examples: [
    'berth quota set team-a- --cpu 8 --memory 16Gi --device gpu=1 --instances 20 --storage 5Gi',
    'berth quota set team-a- --priority 0 --ports 8000-8099 --no-exclusive --selector pool=shared',
    'berth quota set team-a- --unset instances',
  ],
  async run({ client, json }, options, prefix) {
    const change = await client.call('PATCH /v1/quotas/:prefix', { params: { prefix }, body: patchOf(options) })
    for (const warning of change.warnings) warn(warning)
    if (json) return printJson(change)
    print(`quota ${prefix} set, ${describeStorage(change)}`)
  },
}

const columns: Columns<QuotaRow & { prefix: string }> = {
  PREFIX: ({ prefix }) => prefix,
  RESOURCE: ({ what }) => what,
  USED: ({ used }) => used,
  LIMIT: ({ limit }) => limit,
  EXCESS: ({ excess }) => excess && { text: excess, colour: 'red' },
}

function remarksOn({ prefix, excess, waiting, forbidden }: QuotaView): string[] {
  const count = (workloads: number, one: string, many: string): string =>
    workloads === 1 ? `1 workload ${one}` : `${workloads} workloads ${many}`
  return [
    Object.keys(excess).length > 0 && 'it is exceeded. Nothing is stopped for that, and nothing more is added',
    waiting > 0 && `${count(waiting, 'waits', 'wait')} for room. See: berth get`,
    forbidden > 0 && `${count(forbidden, 'breaks', 'break')} its rules, and can start no new copy. See: berth get NAME`,
  ].flatMap((remark) => (remark ? `${prefix}: ${remark}` : []))
}

const list: Command = {
  usage: 'list',
  summary: 'List quotas, with what is in use of each',
  examples: ['berth quota list'],
  async run({ client, json }) {
    const quotas = await client.call('GET /v1/quotas')
    if (json) return printJson(quotas)
    if (quotas.length === 0) return note('There are no quotas.')
    printTable(
      quotas.flatMap((quota) => quotaRows(quota).map((row) => ({ prefix: quota.prefix, ...row }))),
      columns,
    )
    for (const remark of quotas.flatMap(remarksOn)) note(remark)
    const unheard = [...new Set(quotas.flatMap((quota) => quota.unheard))]
    if (unheard.length > 0) warn(`more may be in use: nothing is heard from ${listSome(unheard)}`)
  },
}

const remove: Command<object, [prefix: string]> = {
  usage: 'delete <prefix>',
  summary: 'Delete a quota',
  examples: ['berth quota delete team-a-'],
  async run({ client, json }, _, prefix) {
    const change = await client.call('DELETE /v1/quotas/:prefix', { params: { prefix } })
    if (json) printJson(change)
    else print(`quota ${prefix} deleted, ${describeStorage(change)}`)
  },
}

export const command: Group = {
  usage: 'quota',
  summary: 'Set, list and delete quotas',
  examples: ['berth quota set team-a- --cpu 8 --memory 16Gi', 'berth quota list'],
  commands: [set, list, remove],
}
