import * as z from 'zod'
import * as field from '../model/fields.ts'

// Schemas that routes share. In a path or a query every value is text.

export const flag = z.stringbool()

export const whole = z
  .string()
  .regex(/^\d{1,15}$/, 'must be a whole number')
  .transform(Number)
  .pipe(field.count)

export const named = z.object({ name: field.name })

/** A node is given by its name or its id. */
export const nodeNamed = z.object({ name: z.string().max(128) })

export const done = z.object({})
