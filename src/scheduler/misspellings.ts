import { amountOf } from '../model/fit.ts'
import type { Facts } from '../model/node.ts'
import { percentageOf } from '../model/percentage.ts'
import { type Labels, labelOf, parseSelector, type Requirement } from '../model/selector.ts'
import { spreadOf } from '../model/template.ts'
import type { Template } from '../model/workload.ts'
import { didYouMean } from '../util/nearest.ts'

// The resources and labels that a spec names and no host has, each with the nearest that one does have.

type Host = { labels: Labels; facts?: Facts }

/** Those that keep it from being placed. */
export function unknownNeeds({ needs, selector }: Template, hosts: Host[]): string[] {
  return [
    ...Object.entries(needs.resources).flatMap(([kind, amount]) => (amount > 0 ? unknownResource(kind, hosts) : [])),
    ...selector.flatMap((term) => (term.negated ? [] : unknownLabel(term, hosts))),
    ...Object.entries(needs.selectors ?? {}).flatMap(([kind, terms]) => {
      const all = hosts.flatMap(({ facts }) => facts?.devices ?? [])
      const devices = all.flatMap((device) => (device.kind === kind ? { labels: device.labels ?? {} } : []))
      return terms.flatMap((term) => (term.negated ? [] : unknownLabel(term, devices, kind)))
    }),
  ]
}

/** Those too that only change where it runs. */
export function misspellings(template: Template, hosts: Host[]): string[] {
  const { spec, selector, prefer } = template
  const spread = spreadOf(spec)?.by
  const terms = [
    ...selector.filter(({ negated }) => negated),
    ...prefer,
    ...(spec.update.stages ?? []).filter((stage) => !percentageOf(stage)).flatMap(parseSelector),
    ...(spread === undefined ? [] : [{ key: spread, negated: false }]),
  ]
  return [...new Set([...unknownNeeds(template, hosts), ...terms.flatMap((term) => unknownLabel(term, hosts))])]
}

export function lacksResource(kind: string, hosts: Host[]): boolean {
  return kind !== 'cpu' && kind !== 'memory' && !hosts.some(({ facts }) => amountOf(facts?.capacity ?? {}, kind) > 0)
}

function unknownResource(kind: string, hosts: Host[]): string[] {
  if (!lacksResource(kind, hosts)) return []
  const kinds = hosts.flatMap(({ facts }) => Object.keys(facts?.capacity ?? {})).filter((other) => other !== kind)
  // "gpu" and "tpu" are one letter from "cpu", and are meant as they are.
  const hint = didYouMean(
    kind,
    [...new Set(kinds)].filter((other) => other !== 'cpu' || !/^.pu$/.test(kind)),
  )
  return [`no node has the resource "${kind}".${hint}`.replace(/\.$/, '')]
}

/** A label that is like no other is left alone: it may be that of a node which is yet to join. */
function unknownLabel({ key, values = [] }: Requirement, hosts: Host[], what = 'node'): string[] {
  const known = new Set(hosts.flatMap(({ labels }) => labelOf(labels, key) ?? []))
  const remark = (label: string, hint: string): string[] =>
    hint ? [`no ${what} has the label "${label}".${hint}`] : []
  if (known.size === 0)
    return remark(key, didYouMean(key, [...new Set(hosts.flatMap(({ labels }) => Object.keys(labels)))]))
  return values.flatMap((value) => (known.has(value) ? [] : remark(`${key}=${value}`, didYouMean(value, [...known]))))
}
