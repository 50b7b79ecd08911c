import { expect, test } from 'vitest'
import { checkPlatform } from '../../src/cli/upload/images.ts'
import { hasTag, runsOn } from '../../src/model/image.ts'
import { loginOf, registryOf } from '../../src/model/registry-login.ts'
import type { SecretValue } from '../../src/model/secret.ts'
import type { Spec } from '../../src/model/spec.ts'

const specOf = (fields: Partial<Spec>) => ({ name: 'web', image: 'web:1', ...fields }) as Spec

test.each([
  ['nginx', 'docker.io'],
  ['team/app:1.2', 'docker.io'],
  ['index.docker.io/team/app', 'docker.io'],
  ['localhost/app', 'localhost'],
  ['registry:5000/app@sha256:0', 'registry:5000'],
  ['ghcr.io/team/app', 'ghcr.io'],
])('%s is in the registry %s', (image, registry) => {
  expect(registryOf(image)).toBe(registry)
})

const login = (value: SecretValue) => loginOf(specOf({ pullSecret: 'hub' }), () => value)
const file = (auths: object) => JSON.stringify({ auths, credsStore: 'desktop' }, null, '\t')
const auth = Buffer.from('me:pass:word').toString('base64')

test.each([
  'me:pass:word',
  '\uFEFFme:pass:word\r\n',
  file({ 'ghcr.io': { auth: 'eDp5' }, 'https://index.docker.io/v1/': { auth } }),
  file({ 'docker.io': { username: 'me', password: 'pass:word' } }),
])('a login is read from %j', (value) => {
  expect(login(value)).toBe('me:pass:word')
})

test.each(['token', 'me:', '{"auths":', file({ 'ghcr.io': { auth } }), file({ 'docker.io': {} }), new Uint8Array([0])])(
  '%j is no login, and is not quoted',
  (value) => {
    expect(() => login(value)).toThrow(
      /^the secret "hub" holds no login for docker.io. Set it to USER:PASSWORD: berth secret set hub$/,
    )
  },
)

test.each([
  ['linux', 'amd64', 'amd64', true],
  ['linux', 'arm', 'arm64', true],
  ['linux', 'arm64', 'arm', false],
  ['linux', 'arm64', 'amd64', false],
  ['windows', 'amd64', 'amd64', false],
])('%s/%s on %s: %s', (os, architecture, host, runs) => {
  expect(runsOn({ os, architecture }, host)).toBe(runs)
})

test('an image is refused only if no host that the workload may use can run it', () => {
  const node = (name: string, arch: string, runtime: string) => ({
    id: name,
    name,
    labels: { arch },
    runtimes: [runtime],
  })
  const nodes = [node('pc', 'amd64', 'container'), node('pi', 'arm64', 'container'), node('mac', 'arm64', 'process')]
  const check =
    (fields: Partial<Spec>, among = nodes) =>
    () =>
      checkPlatform(specOf(fields), { os: 'linux', architecture: 'arm64' }, among)
  expect(check({ selector: 'arch=arm64' })).not.toThrow()
  expect(check({ selector: 'joins=later' })).not.toThrow()
  expect(check({ nodes: ['pc'] })).toThrow('built for linux/arm64, and pc is linux/amd64')
  expect(check({ nodes: ['pc', 'mac'] })).toThrow('wrong architecture')
})

test('the name of a pushed image is no tag to agree on', () => {
  expect([hasTag(specOf({})), hasTag(specOf({ push: `sha256:${'0'.repeat(64)}` }))]).toEqual([true, false])
})
