import * as z from 'zod'

/** The plain schemas that a value may match, with defaults and unions flattened. Empty means "not known". */
export type Alternatives = readonly z.core.$ZodType[]

const known = new WeakMap<z.core.$ZodType, Alternatives>()

export function alternativesOf(schema: z.core.$ZodType): Alternatives {
  const schemas = known.get(schema) ?? flatten(schema)
  known.set(schema, schemas)
  return schemas
}

function flatten(schema: z.core.$ZodType): Alternatives {
  if (schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault) {
    return alternativesOf(schema.unwrap())
  }
  if (schema instanceof z.ZodNullable) return alternativesOf(schema.unwrap())
  if (schema instanceof z.ZodPipe) return alternativesOf(schema.in instanceof z.ZodTransform ? schema.out : schema.in)
  if (schema instanceof z.ZodUnion) return schema.options.flatMap(alternativesOf)
  return schema instanceof z.ZodNever ? [] : [schema]
}

/** The schemas of a list's item, for a number, or else of a key's value. */
export function alternativesAt(schemas: Alternatives, key: PropertyKey): Alternatives {
  return schemas.flatMap((schema) => {
    if (typeof key !== 'string') return schema instanceof z.ZodArray ? alternativesOf(schema.element) : []
    if (schema instanceof z.ZodRecord) return alternativesOf(schema.valueType)
    if (!(schema instanceof z.ZodObject)) return []
    const child = Object.hasOwn(schema.shape, key) ? schema.shape[key] : schema.def.catchall
    return child ? alternativesOf(child) : []
  })
}

export function fieldsOf(schemas: Alternatives): string[] {
  return schemas.flatMap((schema) => (schema instanceof z.ZodObject ? Object.keys(schema.shape) : []))
}

/** The values that an enum or a literal allows. */
export function choicesOf(schemas: Alternatives): unknown[] {
  return schemas.flatMap((schema): unknown[] => {
    if (schema instanceof z.ZodEnum) return schema.options
    return schema instanceof z.ZodLiteral ? [...schema.values] : []
  })
}

export function accepts(schemas: Alternatives, ...types: string[]): boolean {
  return schemas.some((schema) => types.includes(typeOf(schema)))
}

/** As in `string`, `array` or `object`. */
export function typeOf(schema: z.core.$ZodType): string {
  return schema instanceof z.ZodType ? schema.type : 'unknown'
}
