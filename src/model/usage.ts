import * as z from 'zod'
import * as field from './fields.ts'

// What nodes and instances use. CPU is in thousandths of a core, and memory in bytes.

const meteredResources = ['cpu', 'memory'] as const
export type MeteredResource = (typeof meteredResources)[number]

/** An amount, or why it is not known. */
export type Measured = number | string

const measured = z.union([field.count, z.string().max(300)])
const reserved = z.object({ cpu: field.count.optional(), memory: field.count.optional() })
/** A replica's number, a node's name, or a due time. */
const slot = z.union([z.number(), z.string().max(128)])

/** As its host measures it. */
const instanceSampleSchema = z.object({
  id: field.hex12,
  workload: field.name,
  slot,
  reserved,
  cpu: measured,
  memory: measured,
})
export type InstanceSample = z.infer<typeof instanceSampleSchema>

/** `cpu` and `memory` are those of all its instances together, and `machine` counts every other program too. */
export const hostSampleSchema = z.object({
  count: field.count,
  reserved,
  cpu: measured,
  memory: measured,
  machine: z.object({ cpu: field.count.optional(), memory: field.count.optional() }),
  instances: z.array(instanceSampleSchema).optional(),
})
export type HostSample = z.infer<typeof hostSampleSchema>

const useSchema = z.object({
  /** Null if it is not known, and `unknown` then says why. */
  used: z.number().nullable(),
  unknown: z.string().optional(),
  /** Null if it is not known. An instance that reserves none has no limit. */
  reserved: z.number().nullable(),
})
export type Use = z.infer<typeof useSchema>

const instanceUsageSchema = z.object({
  id: z.string(),
  workload: z.string(),
  slot,
  node: z.string(),
  cpu: useSchema,
  memory: useSchema,
})
export type InstanceUsage = z.infer<typeof instanceUsageSchema>

const nodeUseSchema = useSchema.extend({
  capacity: z.number().nullable(),
  /** What the whole machine uses, with the programs that Berth did not start. */
  machine: z.number().nullable(),
})

export const nodeUsageSchema = z.object({
  name: z.string(),
  id: z.string(),
  /** Of all its live instances, also those that `instances` leaves out. */
  instanceCount: field.count.nullable(),
  cpu: nodeUseSchema,
  memory: nodeUseSchema,
  instances: z.array(instanceUsageSchema),
})
export type NodeUsage = z.infer<typeof nodeUsageSchema>
