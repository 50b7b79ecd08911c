import { isIP } from 'node:net'
import * as z from 'zod'
import * as field from './fields.ts'

export const ingressLimits = {
  /** Host names in a mesh. */
  names: 4096,
  /** Names or patterns given to one client. */
  grants: 64,
} as const

const label = '[a-z0-9](?:[a-z0-9-]*[a-z0-9])?'

export const publicName = z
  .string()
  .max(253)
  .regex(new RegExp(`^${label}(?:\\.${label})*$`), {
    error: ({ input }) =>
      String(input).includes('*')
        ? 'is a wildcard, and wildcards are not supported. List each name'
        : 'must be a DNS name in lower case',
  })

/** Each is a name, or with `*.` in front all the names below it. */
export const hostGrants = z
  .array(
    z
      .string()
      .max(253)
      .regex(
        new RegExp(`^(?:\\*\\.)?${label}(?:\\.${label})*$`),
        'must be a DNS name in lower case, or a pattern such as *.example.com',
      ),
  )
  .max(ingressLimits.grants)

const port = z.number().int().min(1).max(65_535)

/** The `ingress` section of a node file. */
export const ingressSchema = z
  .strictObject({
    /** The directory of an ACME server, or `internal` for an authority of Caddy's own. */
    ca: z
      .string()
      .regex(/^(internal|https:\/\/[^\s{}]+)$/, 'must be the https:// address of an ACME directory, or internal')
      .default('https://acme-v02.api.letsencrypt.org/directory'),
    /** A PEM file by which to trust the ACME server. */
    caRoot: field.absolutePath.optional(),
    email: z
      .string()
      .regex(/^[^\s@{}]+@[^\s@{}]+$/, 'must be an email address')
      .optional(),
    bind: z
      .string()
      .refine((address) => isIP(address) !== 0, 'must be an IP address')
      .optional(),
    httpPort: port.default(80),
    httpsPort: port.default(443),
    /** The program. */
    caddy: field.text.min(1).default('caddy'),
    /** Who a daemon that is root runs it as. Without this, `caddy` if there is such a user. */
    user: field.text.min(1).optional(),
  })
  .refine(({ httpPort, httpsPort }) => httpPort !== httpsPort, 'needs different ports for httpPort and httpsPort')
export type IngressSettings = z.infer<typeof ingressSchema>

/** A host name, and the port that it leads to. */
export const routeSchema = z.object({ host: publicName, workload: field.name, port: field.name })
export type Route = z.infer<typeof routeSchema>

/** What an ingress node has found of each of its routes. `pending` ends by itself, in one of the other two. */
export const ingressReportSchema = z.object({
  /** Why it serves nothing. */
  problem: field.remark.optional(),
  routes: z
    .array(routeSchema.extend({ state: z.enum(['served', 'pending', 'failed']), problem: field.remark.optional() }))
    .max(ingressLimits.names),
})
export type IngressReport = z.infer<typeof ingressReportSchema>
