import { expect, test } from 'vitest'
import { readNodeFile } from '../../src/model/document/read.ts'
import { parseSpec } from '../../src/model/spec-rules.ts'

const named = (...hosts: string[]) => ({ hosts })

test.each([
  [{ ports: { a: named('x.example.com'), b: named('x.example.com') } }, 'repeats x.example.com'],
  [{ ports: { a: named('192.0.2.1') } }, 'which is an address'],
  [{ ports: { a: named(`${'x'.repeat(64)}.com`) } }, 'longer than DNS allows'],
  [{ ports: { a: named('{env.HOME}.com') } }, 'must be a DNS name'],
  [{ ports: { a: named('*.example.com') } }, 'wildcards are not supported. List each name'],
  [{ kind: 'job', ports: { a: named('x.example.com') } }, 'is for services'],
])('the host names of %j are refused', (input, message) => {
  expect(() => parseSpec({ name: 'web', command: 'serve', ...input })).toThrow(message)
})

test.each([
  ['ingress: { ca: "http://ca.example.com" }', 'must be the https:// address'],
  ['ingress: { httpPort: 443 }', 'needs different ports'],
  ['ingress: { bind: example.com }', 'must be an IP address'],
  ['ingress: { email: nobody }', 'must be an email address'],
])('the node file %s is refused', (text, message) => {
  expect(() => readNodeFile(Buffer.from(text), 'node.yaml')).toThrow(message)
})
