import type { Route } from './ingress.ts'
import type { Member } from './node.ts'
import type { Spec } from './spec.ts'
import type { Problem } from './spec-problem.ts'
import { portsOf } from './template.ts'

export function routesOf(spec: Spec | undefined): Route[] {
  if (!spec?.ports) return []
  return portsOf(spec).flatMap(({ name, hosts = [] }) =>
    hosts.map((host) => ({ host, workload: spec.name, port: name })),
  )
}

export function mayClaim({ role, scope, hosts = [] }: Member, host: string): boolean {
  if (role === 'peer' || (role === 'client' && !scope)) return true
  return hosts.some((given) => (given.startsWith('*.') ? host.endsWith(given.slice(1)) : host === given))
}

export function* routeProblems(spec: Spec): Generator<Problem> {
  const seen = new Set<string>()
  for (const { host, port } of routesOf(spec)) {
    const path = ['ports', port, 'hosts']
    if (spec.kind === 'job') return yield [path, 'is for services and system workloads. Remove it']
    if (seen.has(host)) yield [path, `repeats ${host}. A name leads to one port`]
    if (/(^|\.)\d+$/.test(host)) yield [path, `has ${host}, which is an address. Give a DNS name`]
    if (/[^.]{64}/.test(host)) yield [path, `has ${host}, a part of which is longer than DNS allows. Shorten it`]
    seen.add(host)
  }
}
