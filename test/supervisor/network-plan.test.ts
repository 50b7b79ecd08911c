import { describe, expect, test } from 'vitest'
import { networkingOf } from '../../src/host/networking.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'
import { readTraits } from '../../src/supervisor/container/engine-traits.ts'
import { networkName, requireIsolation } from '../../src/supervisor/network/app-network.ts'
import { planNetworks, takeFlags } from '../../src/supervisor/network/plan.ts'

const networking = (fields: object) => networkingOf(parseSpec({ name: 'shop-web', image: 'web', ...fields }))
const plan = (fields: object, ...runFlags: string[]) => planNetworks({ networking: networking(fields) }, runFlags)

test('a container of an app goes by its short name, its whole name and its aliases', () => {
  expect(networking({ app: 'shop', aliases: ['www', 'web'] })?.names).toEqual(['web', 'shop-web', 'www'])
  expect(networking({})).toBeUndefined()
})

test('no two nodes, apps or kinds of network share a name', () => {
  const networks = [{}, { app: 'a' }, { app: 'internal' }, { app: 'internal-a' }, { app: 'a', internal: true }]
  const names = ['/one', '/two'].flatMap((dir) => networks.map((network) => networkName(dir, network)))
  expect(new Set(names).size).toBe(10)
})

test('a flag is taken with its value, in either spelling', () => {
  expect(takeFlags(['--net', 'a', '--network-alias=b', '--network=c=d', '-q'], /^--net(work)?$/)).toEqual({
    taken: ['--net=a', '--network=c=d'],
    rest: ['--network-alias=b', '-q'],
  })
})

describe("a node's runFlags", () => {
  test('choose the network only of a container that asks for none', () => {
    expect(plan({})).toMatchObject({ isDefault: true })
    expect(plan({}, '--network', 'lan')).toEqual({ external: [], isDefault: false })
    expect(plan({ app: 'shop' }, '--network=lan').own).toEqual({ app: 'shop', internal: false })
    expect(plan({ app: 'shop', network: 'none' }, '--net=host')).toEqual({
      mode: 'none',
      external: [],
      isDefault: false,
    })
  })

  test('that give no network leave an app no route out', () => {
    expect(plan({ app: 'shop' }, '--net', 'none').own).toEqual({ app: 'shop', internal: true })
  })

  test.each(['--network=container:vpn', '--net=ns:/run/netns/vpn', '--pod=all'])('with %s rule out an app', (flag) => {
    expect(() => plan({ app: 'shop' }, flag)).toThrow(`have ${flag}, so a container here cannot join`)
  })

  test.each(['--network=host', '--network=container:vpn'])('with %s rule out connect', (flag) => {
    expect(() => planNetworks({ connect: [] }, [flag])).toThrow('other containers could use the addresses')
  })
})

test.each([
  ['3.4.4', undefined, false, false],
  ['4.9.3', 'cni', false, false],
  ['4.3.1', 'netavark', true, false],
  ['4.10.0', 'netavark', true, true],
  ['5.4.2', 'netavark', true, true],
])('podman %s with %s isolates networks: %s, and fully: %s', (Version, networkBackend, canIsolate, isolatesFully) => {
  expect(readTraits({ host: { networkBackend }, version: { Version } })).toMatchObject({ canIsolate, isolatesFully })
})

test('a podman that says that it has no DNS server gives no app a network', () => {
  const traitsWith = (dns: object) =>
    readTraits({ host: { networkBackend: 'netavark', networkBackendInfo: { dns } }, version: { Version: '5.4.2' } })
  expect(() => requireIsolation(traitsWith({}))).toThrow('aardvark-dns')
  expect(traitsWith({ path: '/usr/lib/podman/aardvark-dns' }).canIsolate).toBe(true)
})

test('Docker says whether it is rootless, and that its daemon is down', () => {
  expect(readTraits({ SecurityOptions: ['name=rootless'] })).toMatchObject({ isPodman: false, rootless: true })
  expect(() => readTraits({ ServerErrors: ['no daemon'] })).toThrow('no daemon')
})
