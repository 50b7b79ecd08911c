import { readFile } from 'node:fs/promises'
import * as z from 'zod'
import { ifMissing, replaceFile } from '../../system/files.ts'
import { BerthError, messageOf } from '../../util/errors.ts'

const format = 'berth-cursor/v1'

const cursorSchema = z.object({
  format: z.literal(format),
  mesh: z.string(),
  /** By node: the index of the next entry to read, and the leaf of the one before it. */
  logs: z.record(z.string(), z.object({ next: z.number().int().min(0), leaf: z.string().optional() })),
})
export type Position = z.infer<typeof cursorSchema>['logs'][string]

/** How far each log has been printed. With no path it is only in memory. */
export class Cursor {
  private isSaved = false

  private constructor(
    private readonly path: string | undefined,
    private mesh: string | undefined,
    private readonly logs: Map<string, Position>,
  ) {}

  /** A file that is absent or empty starts at the beginning. Any other that is no cursor is left as it is. */
  static async open(path: string | undefined): Promise<Cursor> {
    try {
      const text = (path === undefined ? '' : ((await readFile(path, 'utf8').catch(ifMissing)) ?? '')).trim()
      if (text === '') return new Cursor(path, undefined, new Map())
      const { mesh, logs } = cursorSchema.parse(JSON.parse(text))
      return new Cursor(path, mesh, new Map(Object.entries(logs)))
    } catch (cause) {
      const why = cause instanceof SyntaxError || cause instanceof z.ZodError ? 'it is no cursor' : messageOf(cause)
      throw new BerthError('invalid', `cannot read ${path}: ${why}. Name a new file to start from the first entry`)
    }
  }

  /** Whether an earlier command has read with it. */
  get isResumed(): boolean {
    return this.logs.size > 0
  }

  /** The first call saves it, so that a file which cannot be written is found before anything is printed. */
  async bind(mesh: string): Promise<void> {
    if (this.mesh !== undefined && this.mesh !== mesh) {
      const whose = this.path ?? 'what has been printed'
      throw new BerthError('invalid', `${whose} is of mesh ${this.mesh}, and this is ${mesh}. Use a new cursor`)
    }
    this.mesh = mesh
    if (!this.isSaved) await this.save()
  }

  of(node: string): Position {
    return this.logs.get(node) ?? { next: 0 }
  }

  async advance(node: string, position: Position): Promise<void> {
    this.logs.set(node, position)
    await this.save()
  }

  private async save(): Promise<void> {
    const { path, mesh } = this
    if (path === undefined) return
    try {
      await replaceFile(path, `${JSON.stringify({ format, mesh, logs: Object.fromEntries(this.logs) })}\n`)
      this.isSaved = true
    } catch (cause) {
      const remedy = 'Name a file in a folder that exists and that you may write to'
      throw new BerthError('invalid', `cannot write ${path}: ${messageOf(cause)}. ${remedy}`, { cause })
    }
  }
}
